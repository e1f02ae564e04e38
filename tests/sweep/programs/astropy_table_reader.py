"""A table reader with an identifier is picked by the extension of a file."""
# needs: astropy

import multiprocessing as mp
from pathlib import Path

from astropy.io import registry
from astropy.table import Table
from astropy.utils.data import get_readable_fileobj


def read_starlog(source):
    with get_readable_fileobj(source) as file:
        pairs = [line.split("=") for line in file.read().splitlines()]
    return Table(rows=[(name, float(mag)) for name, mag in pairs], names=("star", "mag"))


def is_starlog(origin, path, *args, **kwargs):
    return str(path).endswith(".starlog")


registry.register_reader("starlog", Table, read_starlog)
registry.register_identifier("starlog", Table, is_starlog)


def brightest_first(filename):
    table = Table.read(filename)
    table.sort("mag")
    table.add_column(range(1, len(table) + 1), name="rank")
    return str(table)


if __name__ == "__main__":
    Path("night.starlog").write_text("Vega=0.03\nSirius=-1.46\nDeneb=1.25\n")
    with mp.Pool(1) as pool:
        print(pool.apply(brightest_first, ("night.starlog",)))
