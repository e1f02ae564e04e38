"""Table formatting options apply to a frame that a worker prints."""
# needs: polars

import multiprocessing

import polars as pl


def show(values):
    return str(pl.DataFrame({"price": values}))


def main():
    pl.Config.set_tbl_formatting("ASCII_MARKDOWN")
    pl.Config.set_tbl_hide_dataframe_shape(True)
    pl.Config.set_float_precision(2)
    print(show([1 / 3]))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(show, ([2 / 3, 10.0],)))


if __name__ == "__main__":
    main()
