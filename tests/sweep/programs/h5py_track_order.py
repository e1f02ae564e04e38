"""The global configuration keeps creation order and names complex fields."""
# needs: h5py, numpy

import multiprocessing

import h5py
import numpy as np


def write(filename):
    with h5py.File(filename, "w") as file:
        for name in ["zeta", "alpha", "mid"]:
            file[name] = np.array([1 + 2j])
        return list(file), file["zeta"].id.get_type().get_member_name(0)


def main():
    config = h5py.get_config()
    config.track_order = True
    config.complex_names = ("real", "imag")
    print(write("first.h5"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(write, ["second.h5"]))


if __name__ == "__main__":
    main()
