"""The progress_apply method registered on pandas works in a worker."""
# needs: tqdm, pandas

import io
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
from tqdm import tqdm


def squares(count):
    return pd.Series(range(count)).progress_apply(lambda n: n * n).tolist()


def main():
    tqdm.pandas(desc="rows", file=io.StringIO(), bar_format="{desc} {n}/{total}")
    print(squares(3))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(squares, 6).result())


if __name__ == "__main__":
    main()
