"""Display options format a grouped table in a worker."""
# needs: pandas

import multiprocessing

import pandas as pd


def table(count):
    frame = pd.DataFrame({"group": [i % 9 for i in range(count)], "sales": range(count)})
    return repr(frame.groupby("group").sum() * 1000 / 7)


pd.options.display.float_format = "{:,.1f}".format
pd.set_option("display.max_rows", 4)


def main():
    print(table(3))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(table, [40]))


if __name__ == "__main__":
    main()
