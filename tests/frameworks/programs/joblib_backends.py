"""joblib's workers, with its own serialiser, see what they see without spawnsafe."""
# needs: joblib

import string

import numpy as np
from joblib import Parallel, delayed


def total(array, n):
    return float(array.sum()) + n, type(array).__name__, string.digits


if __name__ == "__main__":
    string.digits = "changed"
    array = np.ones(300_000)
    print(Parallel(2)(delayed(lambda n: n + len(array))(n) for n in range(3)))
    for backend in ("loky", "multiprocessing"):
        print(Parallel(2, backend=backend)(delayed(total)(array, n) for n in range(2)))
