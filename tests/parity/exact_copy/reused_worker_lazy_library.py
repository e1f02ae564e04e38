# needs: torch
"""A library that only workers import reads a variable at its import; the parent changes it."""

import os

from torch.utils.data import DataLoader


class Setting:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        import settings_library

        return settings_library.SPLIT


if __name__ == "__main__":
    import sys

    os.makedirs("site-packages", exist_ok=True)
    with open("site-packages/settings_library.py", "w") as file:
        file.write("import os\nSPLIT = os.environ['SPLIT']\n")
    sys.path.append(os.path.abspath("site-packages"))
    for split in ("train", "test"):
        os.environ["SPLIT"] = split
        print(list(DataLoader(Setting(), batch_size=None, num_workers=1)))
