"""The module-level padding setting changes table layout."""
# needs: tabulate

import multiprocessing

import tabulate

tabulate.MIN_PADDING = 0


def table(count):
    rows = [(n, n / 3) for n in range(count)]
    return tabulate.tabulate(rows, ["number", "a third"], "github", floatfmt=".2f")


def main():
    print(table(1))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(table, (3,)))


if __name__ == "__main__":
    main()
