"""An invented leap second added to the C library's table changes time conversions."""
# needs: erfa, numpy

from multiprocessing import Pool

import erfa
import numpy as np

table = erfa.leap_seconds.get()
erfa.leap_seconds.update(np.array([(2020, 1, 38.0)], dtype=table.dtype))


def tai_minus_utc(year):
    return year, float(erfa.dat(year, 6, 1, 0.0))


if __name__ == "__main__":
    with Pool(1) as pool:
        print(pool.map(tai_minus_utc, [2016, 2019, 2021]))
