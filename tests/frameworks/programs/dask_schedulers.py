"""Dask's workers, which it asks to be spawned, see what they see without spawnsafe."""
# needs: dask, distributed

import string

import dask.bag
from distributed import Client

if __name__ == "__main__":
    string.digits, offset = "changed", 3
    bag = dask.bag.from_sequence(range(4), npartitions=2).map(lambda n: (n + offset, string.digits))
    print(bag.compute(scheduler="processes", num_workers=2))
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **options) as client:
        print(bag.compute(), client.submit(lambda: offset).result())
