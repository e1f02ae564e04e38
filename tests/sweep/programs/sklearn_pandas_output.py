"""A fitted scaler returns data frames because of the global configuration."""
# needs: sklearn, pandas

from concurrent.futures import ProcessPoolExecutor

import pandas as pd
import sklearn
from sklearn.preprocessing import StandardScaler

scaler = StandardScaler()


def scale(height):
    return scaler.transform(pd.DataFrame({"height": [height]})).round(3)


def main():
    sklearn.set_config(transform_output="pandas")
    scaler.fit(pd.DataFrame({"height": [150, 160, 170, 190]}))
    print(scale(155))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(scale, 180).result())


if __name__ == "__main__":
    main()
