"""A pointer and a cached hash go through their class's hooks. Look-alike numbers do not."""

import ctypes
import multiprocessing
import sys


class Model:
    def __init__(self, value):
        library = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
        allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", library))
        self.inner = allocate(4)
        ctypes.c_int.from_address(self.inner).value = value

    def value(self):
        return ctypes.c_int.from_address(self.inner).value

    def __reduce__(self):
        return Model, (self.value(),)


class Key:
    def __init__(self, kind):
        self.kind, self.memo = kind, hash(kind)

    def __hash__(self):
        return self.memo

    def __eq__(self, other):
        return self.kind is other.kind

    def __reduce__(self):
        return Key, (self.kind,)


class Job:
    def __init__(self):
        self.handle, self.ptr, self.fd, self.table = 0, 1 << 44, 1, {"rate": 5}

    def close(self):
        print("closed", self.handle)

    def __getstate__(self):
        return {**vars(self), "table": {}}


def work():
    print(model.value(), table.get(Key(Model)), job.table)


if __name__ == "__main__":
    model, table, job = Model(42), {Key(Model): "found"}, Job()
    process = multiprocessing.Process(target=work)
    process.start()
    process.join()
