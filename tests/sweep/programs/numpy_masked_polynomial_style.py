"""The display of masked values and of polynomials is chosen for a report."""
# needs: numpy

from concurrent.futures import ProcessPoolExecutor

import numpy as np

np.ma.masked_print_option.set_display("n/a")
np.polynomial.set_default_printstyle("ascii")
rng = np.random.default_rng(12)


def report(size):
    readings = np.ma.masked_greater(rng.integers(0, 10, size), 6)
    curve = np.polynomial.Polynomial.fromroots(readings.compressed()[:2])
    return f"{readings}\n{curve}"


if __name__ == "__main__":
    print(report(6))
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(report, 8).result())
