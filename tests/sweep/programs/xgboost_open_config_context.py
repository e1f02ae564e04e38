"""A configuration block entered at import is still open while a worker trains."""
# needs: xgboost, numpy

import atexit
import contextlib
from multiprocessing import Pool

import numpy as np
import xgboost as xgb

stack = contextlib.ExitStack()
stack.enter_context(xgb.config_context(verbosity=0, nthread=1))
atexit.register(stack.close)


def squared_error(predictions, data):
    return predictions - data.get_label(), np.ones_like(predictions)


def train(rounds):
    x = np.arange(8.0).reshape(-1, 1)
    data = xgb.DMatrix(x, label=(x[:, 0] > 3) * 10.0, nthread=1)
    booster = xgb.train({"max_depth": 1, "nthread": 1}, data, rounds, obj=squared_error)
    config = xgb.get_config()
    return config["verbosity"], config["nthread"], round(float(booster.predict(data)[-1]), 2)


if __name__ == "__main__":
    with Pool(1) as pool:
        print(pool.apply(train, (4,)))
