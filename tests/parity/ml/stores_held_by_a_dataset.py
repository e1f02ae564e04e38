"""A dataset holds an LMDB transaction, a lazy image, a fitted model and shared tensors."""
# needs: torch, lmdb, PIL, sklearn

import lmdb
import sklearn
import torch
from PIL import Image
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler
from torch.utils.data import DataLoader, Dataset, get_worker_info


class Everything(Dataset):
    def __init__(self):
        self.transaction = lmdb.open("store", readonly=True, lock=False).begin()
        self.lazy, self.loaded = Image.open("grey.png"), Image.new("L", (1, 1), 7)
        self.model = make_pipeline(FunctionTransformer(lambda x: x), MinMaxScaler()).fit([[0], [4]])
        self.counters = [torch.zeros(1).share_memory_() for _ in range(300)]

    def __len__(self):
        return 1

    def __getitem__(self, index):
        self.counters[-1] += 1
        pixels = self.lazy.format, self.lazy.getpixel((0, 0)), self.loaded.getpixel((0, 0))
        scaled = self.model.transform([[1]]).item()
        finite = sklearn.get_config()["assume_finite"]
        return self.transaction.get(b"key"), pixels, scaled, finite, self.worker


def mark(worker):
    get_worker_info().dataset.worker = worker


if __name__ == "__main__":
    with lmdb.open("store", map_size=1 << 20) as store, store.begin(write=True) as writing:
        writing.put(b"key", b"value")
    Image.new("L", (2, 2), 5).save("grey.png")
    sklearn.set_config(assume_finite=True)
    dataset = Everything()
    options = {"batch_size": None, "collate_fn": lambda row: row, "worker_init_fn": mark}
    print(list(DataLoader(dataset, num_workers=2, **options)), dataset.counters[-1].item())
