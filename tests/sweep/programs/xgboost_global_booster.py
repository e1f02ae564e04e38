"""A booster trained in the parent predicts under the global verbosity."""
# needs: xgboost, numpy

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import xgboost as xgb

booster = None


def predict(value):
    result = booster.predict(xgb.DMatrix(np.array([[value]]), nthread=1))
    return round(float(result[0]), 2), xgb.get_config()["verbosity"]


def main():
    global booster
    xgb.set_config(verbosity=0)
    x = np.arange(40.0).reshape(-1, 1)
    data = xgb.DMatrix(x, label=2 * x[:, 0], nthread=1)
    booster = xgb.train({"nthread": 1, "max_depth": 3}, data, 10)
    print(predict(5.0))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(predict, 30.0).result())


if __name__ == "__main__":
    main()
