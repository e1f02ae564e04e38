"""DataLoader epochs that would show any trace of an earlier one. `main.out` is fork's output.

Usage: main.py SCENARIO...  Each also writes, to SCENARIO.pids, its workers' ids for each epoch.
"""

import contextlib
import contextvars
import decimal
import gc
import json
import logging
import multiprocessing
import os
import pathlib
import random
import sys
import tempfile
import threading
import time
import warnings
from unittest import mock

import kit
import lazy
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

EPOCH = 0
SEEN = []
VARIABLE = contextvars.ContextVar("variable", default="unset")
pids = []


def worker_id():
    """A worker that calls `os.getpid` itself is not used again."""
    return logging.makeLogRecord({}).process


class Calls(Dataset):
    def __init__(self, function, size=2):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return worker_id(), self.function(index)


def collect(batches):
    batches = list(batches)
    pids.append(sorted({int(worker) for worker, _ in batches}))
    return [value for _, value in batches]


def loader(function, size=2, workers=1, **options):
    options = {"batch_size": None, "collate_fn": lambda item: item, **options}
    return DataLoader(Calls(function, size), num_workers=workers, **options)


def epoch(function, size=2, workers=1, **options):
    print(collect(loader(function, size, workers, **options)))


def seeds():
    torch.manual_seed(1)
    own = np.random.default_rng(2)

    def draw(_):
        return random.randrange(999), np.random.randint(999), int(torch.randint(999, ()))

    for _ in range(3):
        epoch(lambda index: (*draw(index), int(own.integers(999))), 4, 2, shuffle=True)


def users_state():
    global EPOCH

    class Counter:
        count = 0

    def look(_):
        import helper

        Counter.count += 1
        SEEN.append(EPOCH)
        helper.loads.append(1)
        left = globals().setdefault("LEFT", EPOCH)
        return (
            EPOCH,
            Counter.count,
            len(SEEN),
            len(helper.loads),
            left,
            len(kit.Options.__subclasses__()),
        )

    subclass = type("Subclass", (kit.Options,), {})
    for EPOCH in range(3):  # noqa: B007
        epoch(lambda index: (*look(index), subclass.__name__))


def library_state():
    def look(_):
        found = [kit.LEVEL, sorted(kit.HANDLERS), kit.Options.verbose, kit.double(2), kit.count()]
        found += [kit.note(1), kit.read("data.txt"), kit.read_too("data.txt")]
        return [*found, getattr(kit.local, "value", None), hasattr(kit, "extra")]

    def meddle(_):
        kit.LEVEL += 5
        kit.HANDLERS["worker"] = meddle
        kit.Options.verbose = kit.extra = kit.local.value = True
        kit.double = str

    pathlib.Path("data.txt").write_text("old")
    epoch(look, worker_init_fn=meddle)
    pathlib.Path("data.txt").write_text("new")
    epoch(look)
    with mock.patch("kit.double", lambda _: "patched"), mock.patch.dict(kit.HANDLERS, parent=look):
        epoch(look)
    epoch(look)


def library_set_up():
    for _ in range(3):
        epoch(lambda _: lazy.rate())


def settings():
    def look(_):
        found = [str(torch.ones(1).dtype), torch.is_grad_enabled(), np.geterr()["over"]]
        found += [torch.is_inference_mode_enabled(), decimal.getcontext().prec, VARIABLE.get()]
        found += [os.environ.get("FLAVOUR"), os.path.isdir("inner"), sys.getrecursionlimit()]
        found += [len(logging.getLogger(name).handlers) for name in ("", "own")]
        return [*found, ("error", None, FutureWarning, None, 0) in warnings.filters]

    def meddle(_):
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        np.seterr(over="raise")
        decimal.getcontext().prec = 5
        VARIABLE.set("set")
        os.environ["FLAVOUR"] = "mint"
        os.chdir("inner")
        sys.setrecursionlimit(2345)
        logging.basicConfig(filename="worker.log")
        logging.getLogger("own").addHandler(logging.StreamHandler())
        warnings.simplefilter("error", FutureWarning)

    os.mkdir("inner")
    epoch(look, 1, worker_init_fn=meddle)
    epoch(look, 1)
    with torch.inference_mode():
        epoch(look, 1)
    epoch(look, 1)


def breaks():
    """Batches are left in the queue: tensors, and more text than a pipe holds."""
    for make in (lambda n: torch.full((99,), n), lambda n: [n, "x" * 300_000]) * 2:
        batches = iter(loader(make, 50, 2))
        print([int(value[0]) for value in collect([next(batches), next(batches)])])
        time.sleep(0.1)
        del batches
    epoch(lambda index: index, 4, 2)


def turns():
    """A validation loader runs between a training loader's epochs, and in the middle of one."""
    table = np.arange(300_000)
    training = loader(lambda index: int(table[index]), 4, 2)
    validation = loader(lambda index: (-int(table[index]), get_worker_info().num_workers))
    for _ in range(2):
        print(collect(training), collect(validation))
        table += 1
    print([(value, list(validation)[1][1]) for _, value in training])


def streams():
    class Shards(IterableDataset):
        def __iter__(self):
            for number in range(1 + 2 * get_worker_info().id):
                yield worker_id(), torch.tensor(number)

    for _ in range(2):
        print(list(map(int, collect(DataLoader(Shards(), batch_size=None, num_workers=2)))))


def destructors():
    class Owner:
        def __del__(self):
            pathlib.Path("destroyed").touch()

    owner = Owner()
    with tempfile.NamedTemporaryFile(dir=".") as file:
        for _ in range(2):
            epoch(lambda _: (type(owner).__name__, file.closed))
        print(os.path.exists("destroyed"), os.path.exists(file.name))


def shared_objects():
    value, queue = multiprocessing.Value("i"), multiprocessing.Queue()
    total = torch.zeros(1).share_memory_()

    def add(index):
        with value.get_lock():
            value.value += 1
        total.add_(1)
        queue.put(index)

    for _ in range(2):
        epoch(add)
        print(value.value, int(total), queue.get(), queue.get())


def collate_table():
    class Box:
        pass

    with mock.patch.dict(default_collate_fn_map, {Box: lambda batch, **_: len(batch)}):
        ((workers, count),) = DataLoader(Calls(lambda _: Box()), batch_size=2, num_workers=1)
    print(collect([(workers[0], count)]))
    epoch(lambda _: "Box" in str(default_collate_fn_map))


def errors():
    for _ in range(2):
        try:
            epoch(lambda index: 1 // index)
        except ZeroDivisionError:
            print("raised")
        gc.collect()  # The traceback has held the iterator.
        epoch(lambda index: index)


def output():
    for name in ("first.txt", "second.txt"):
        with open(name, "w") as file, contextlib.redirect_stdout(file):
            collect(loader(lambda index: print(index, flush=True)))
        print(pathlib.Path(name).read_text().split())
    collect(loader(lambda index: print(index, flush=True)))


def hdf5():
    import h5py

    for number in range(3):
        with h5py.File("data.h5", "w") as file:  # This fails while another process has it open.
            file["rows"] = np.arange(2) + number
        with h5py.File("data.h5") as file:
            epoch(lambda index: int(file["rows"][index]))
        opened = []
        epoch(
            lambda index, opened=opened: int(opened[0]["rows"][index]),
            worker_init_fn=lambda _, opened=opened: opened.append(h5py.File("data.h5")),
        )


def lmdb_files():
    import lmdb

    for number in range(3):
        with lmdb.open("store", map_size=1 << 20) as store, store.begin(write=True) as writer:
            writer.put(b"key", bytes([number]))
        with lmdb.open("store", readonly=True, lock=False) as store:
            epoch(lambda _: store.begin().get(b"key")[0])


def keeps_thread():
    def start(_):
        threading.Thread(target=time.sleep, args=(99,), daemon=True).start()

    epoch(lambda _: 0, worker_init_fn=start)
    epoch(
        lambda _: sum(
            type(t) is threading.Thread and "sleep" in t.name for t in threading.enumerate()
        )
    )


def keeps_descriptor():
    epoch(lambda _: os.open(__file__, os.O_RDONLY) > 0)
    epoch(lambda _: 0)


def set_up_on_first_use():
    """The library has set itself up during the epoch, and all of that is undone."""
    for _ in range(2):
        epoch(lambda _: lazy.rate_and_count())


def keeps_users_object():
    for _ in range(2):
        epoch(lambda _: kit.hide(Calls))


if __name__ == "__main__":
    for scenario in sys.argv[1:]:
        print("==", scenario, flush=True)
        globals()[scenario]()
        pathlib.Path(f"{scenario}.pids").write_text(json.dumps(pids))
        pids.clear()
        sys.stdout.flush()
