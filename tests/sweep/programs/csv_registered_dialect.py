"""A named dialect and a field size limit govern the parsing of a feed."""

import concurrent.futures
import csv


class Supplier(csv.excel):
    delimiter = "|"
    quotechar = "'"
    skipinitialspace = True


csv.register_dialect("supplier", Supplier)
csv.field_size_limit(16)


def parse(line):
    try:
        return next(csv.reader([line], "supplier"))
    except csv.Error as error:
        return f"rejected: {error}"


if __name__ == "__main__":
    feed = ["17| 'nuts|bolts'| 4", "18| a description that runs on| 1"]
    with concurrent.futures.ProcessPoolExecutor(max_workers=1) as executor:
        for row in executor.map(parse, feed):
            print(row)
