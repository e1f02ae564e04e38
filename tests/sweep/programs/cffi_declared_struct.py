"""Declared C types and a callback are used to sort records in a worker."""
# needs: cffi

from concurrent.futures import ProcessPoolExecutor

from cffi import FFI

ffi = FFI()
ffi.cdef("""
    typedef struct { int bib; double seconds; } runner_t;
    void qsort(void *base, size_t count, size_t size, int (*compare)(void *, void *));
""")
libc = ffi.dlopen(None)


@ffi.callback("int(void *, void *)")
def by_time(left, right):
    a, b = (ffi.cast("runner_t *", pointer).seconds for pointer in (left, right))
    return (a > b) - (a < b)


def rank(results):
    runners = ffi.new("runner_t[]", results)
    libc.qsort(runners, len(runners), ffi.sizeof("runner_t"), by_time)
    return [runner.bib for runner in runners]


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(rank, [(7, 61.2), (3, 58.9), (12, 60.0)]).result())
