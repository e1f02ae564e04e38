"""The default memory pool and the thread counts of Arrow are chosen at startup."""
# needs: pyarrow

from concurrent.futures import ProcessPoolExecutor

import pyarrow as pa


def load(count):
    column = pa.array(range(count))
    return {
        "bytes": column.nbytes,
        "pool": pa.default_memory_pool().backend_name,
        "cpu": pa.cpu_count(),
        "io": pa.io_thread_count(),
    }


def main():
    pa.set_memory_pool(pa.system_memory_pool())
    pa.set_cpu_count(3)
    pa.set_io_thread_count(1)
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(load, 100).result())


if __name__ == "__main__":
    main()
