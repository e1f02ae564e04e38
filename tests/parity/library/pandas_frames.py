"""Frames of every column type arrive whole, and writing to one never changes its lazy copy."""
# needs: pandas

from multiprocessing import Process

import pandas as pd

limit = 1


@pd.api.extensions.register_dataframe_accessor("house")
class House:
    def __init__(self, frame):
        self.rows = len(frame)


def work(frame, lazy, column):
    frame.iloc[0, 0] = 99
    print(lazy.iloc[0, 0], column.iloc[0], frame.attrs, frame.house.rows)
    print(frame.query("n > @limit").index.tolist(), frame["kind"].cat.categories.tolist())
    print(frame["when"].dt.day.tolist(), frame["text"].str.upper().tolist(), flush=True)


if __name__ == "__main__":
    if int(pd.__version__.partition(".")[0]) < 3:
        pd.set_option("mode.copy_on_write", True)
    frame = pd.DataFrame({"n": [1, 2], "text": ["a", "b"], "kind": pd.Categorical(["x", "y"])})
    frame["when"] = pd.date_range("2020-01-01", periods=2, tz="UTC")
    frame.attrs["source"] = "test"
    process = Process(target=work, args=(frame, frame.copy(deep=False), frame["n"]))
    process.start()
    process.join()
