"""A registered accessor and the arithmetic join option combine series."""
# needs: xarray

import multiprocessing

import xarray as xr

xr.set_options(arithmetic_join="outer", keep_attrs=True)


@xr.register_dataarray_accessor("gaps")
class Gaps:
    def __init__(self, array):
        self.count = int(array.isnull().sum())


def combine(offset):
    first = xr.DataArray([1.0, 2.0, 3.0], coords={"x": [0, 1, 2]})
    total = first + first.assign_coords(x=first.x + offset)
    return total.values.tolist(), total.gaps.count


def main():
    print(combine(1))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(combine, (2,)))


if __name__ == "__main__":
    main()
