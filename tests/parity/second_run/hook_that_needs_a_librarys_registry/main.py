"""An argument can be rebuilt only once the registration that it depends on has arrived."""

import multiprocessing
import sys

sys.path.append("site-packages")
import units


def work(lengths):
    print([unit.scale for unit in lengths])


if __name__ == "__main__":
    units.scales["furlong"] = 201
    process = multiprocessing.Process(target=work, args=([units.Unit("furlong")],))
    process.start()
    process.join()
