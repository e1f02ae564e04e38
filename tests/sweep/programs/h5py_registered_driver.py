"""A file driver registered under a new name keeps scratch files in memory."""
# needs: h5py

import os
from concurrent.futures import ProcessPoolExecutor

import h5py


def scratch_driver(plist, block_size=4096):
    plist.set_fapl_core(block_size=block_size, backing_store=False)


h5py.register_driver("scratch", scratch_driver)


def stage(values):
    with h5py.File("staging.h5", "w", driver="scratch") as file:
        file["values"] = values
        summary = file.driver, file["values"][::2].tolist()
    return summary, os.path.exists("staging.h5")


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(stage, [3, 1, 4, 1, 5]).result())
