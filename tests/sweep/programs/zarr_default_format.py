"""The configured default format and order apply to new arrays."""
# needs: zarr

import multiprocessing

import zarr

zarr.config.set({"default_zarr_format": 2, "array.order": "F"})


def build(side):
    array = zarr.zeros((side, side), chunks=(2, 2), dtype="i4")
    array[0, :] = 5
    return array.metadata.zarr_format, array.order, int(array[:].sum())


def main():
    print(build(2))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(build, (6,)))


if __name__ == "__main__":
    main()
