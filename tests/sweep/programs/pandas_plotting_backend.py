"""A text plotting backend selected by option draws the series of a worker."""
# needs: pandas

import sys
import types
from concurrent.futures import ProcessPoolExecutor

import pandas as pd


def text_plot(data, kind="line", **kwargs):
    return "\n".join(f"{kind} {label:<6}{'#' * count}" for label, count in data.items())


def chart(votes):
    return pd.Series(votes).value_counts().plot(kind="barh")


def main():
    backend = types.ModuleType("textplot")
    backend.plot = text_plot
    sys.modules["textplot"] = backend
    pd.options.plotting.backend = "textplot"
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(chart, ["tea"] * 4 + ["cocoa"] + ["juice"] * 2).result())


if __name__ == "__main__":
    main()
