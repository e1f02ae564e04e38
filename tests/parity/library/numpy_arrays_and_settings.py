"""Views, layouts, flags, subclasses and object arrays survive, and so do numpy's settings."""
# needs: numpy

import ctypes
from multiprocessing import Array, Process

import numpy as np


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


def work(a):
    a["grid"][1, 1] = -1
    print(a["column"].tolist(), a["reversed"][-2].tolist(), a["column"].base is a["grid"])
    a["big"][500_001] = 7
    print(a["window"][:3].tolist(), a["fortran"].flags.f_contiguous, a["frozen"].flags.writeable)
    print(
        a["broadcast"].strides, a["tagged"].tag, a["masked"].sum(), a["dates"][0], a["empty"].shape
    )
    a["objects"][1].append("x")
    a["objects"][2] = "replaced"
    print(a["object view"].tolist(), a["objects"][0] is a["objects"], a["records"]["y"].tolist())
    a["from bytes"][0] = 9
    a["shared"][:] = 4
    print(a["bytes"], a["generator"].integers(100), a["scalar"], a["zero"].shape, a["text"][1])
    a["own"].resize(4, refcheck=False)
    print(a["own"], np.array([1 / 3]), a["copy map"].tolist(), np.random.rand() == a["next"])
    try:
        np.array([1.0]) / 0
    except FloatingPointError:
        print("raised", flush=True)


def main():
    a = {"grid": np.arange(6).reshape(2, 3).copy(), "big": np.zeros(1_000_000)}
    a.update(column=a["grid"][:, 1], reversed=a["grid"].T[::-1], window=a["big"][500_000:500_010])
    a.update(fortran=np.ones((2, 3), order="F"), frozen=np.arange(2), own=np.arange(2))
    a["frozen"].flags.writeable = False
    a.update(broadcast=np.broadcast_to(np.arange(2, dtype="i4"), (3, 2)), empty=np.zeros((0, 3)))
    a.update(tagged=np.arange(2).view(Tagged), masked=np.ma.array([1, 2, 3], mask=[0, 1, 0]))
    a["tagged"].tag = "kept"
    a.update(dates=np.array(["2020-01-02"], "M8[D]"), objects=np.empty(3, object))
    a["objects"][0], a["objects"][1] = a["objects"], []
    a["object view"] = a["objects"][1:]
    a["records"] = np.array([(1, 2.5)], [("x", "i4"), ("y", "f8")])
    a["bytes"] = bytearray(2)
    a["from bytes"] = np.frombuffer(a["bytes"], "u1")
    a["shared"] = np.ctypeslib.as_array(Array(ctypes.c_int, 2).get_obj())
    a.update(generator=np.random.default_rng(1), scalar=np.float32(2), zero=np.array(3))
    a["text"] = np.array(["a", "bc"])
    np.arange(3, dtype="u1").tofile("table.bin")
    a["copy map"] = np.memmap("table.bin", "u1", "c")
    a["copy map"][0] = 8
    np.seterr(divide="raise")
    np.set_printoptions(precision=2)
    np.random.seed(1)
    a["next"] = np.random.RandomState(1).rand()
    process = Process(target=work, args=(a,))
    process.start()
    process.join()
    print(a["grid"][1, 1], a["shared"].tolist(), a["bytes"])


if __name__ == "__main__":
    main()
