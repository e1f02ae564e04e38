"""The configured scheduler and chunk size decide how arrays are split."""
# needs: dask

from concurrent.futures import ProcessPoolExecutor

import dask
import dask.array as da


def summarize(size):
    array = da.ones((size, size), chunks="auto")
    return array.numblocks, float(array.sum().compute())


def main():
    with dask.config.set({"scheduler": "synchronous", "array.chunk-size": "8KiB"}):
        print(summarize(64))
        with ProcessPoolExecutor(max_workers=1) as executor:
            print(executor.submit(summarize, 128).result())


if __name__ == "__main__":
    main()
