"""A constructor and a representer are added to the safe loader and dumper."""
# needs: yaml

import multiprocessing
from pathlib import PurePosixPath

import yaml


def join(loader, node):
    return PurePosixPath(*loader.construct_sequence(node))


def normalize(text):
    return yaml.safe_dump(yaml.safe_load(text)).strip()


yaml.SafeLoader.add_constructor("!join", join)
yaml.SafeDumper.add_representer(PurePosixPath, lambda dumper, path: dumper.represent_str(str(path)))


def main():
    print(normalize("logs: !join [build, logs]"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(normalize, ["data: !join [share, data, raw]"]))


if __name__ == "__main__":
    main()
