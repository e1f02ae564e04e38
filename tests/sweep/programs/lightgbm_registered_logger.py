"""A registered logger receives the evaluation messages of a worker."""
# needs: lightgbm, numpy

import multiprocessing

import lightgbm as lgb
import numpy as np


class Prefixed:
    def info(self, message):
        print("model:", message)

    warning = info


def train(rounds):
    x = np.arange(100.0).reshape(-1, 1)
    data = lgb.Dataset(x, x[:, 0] / 10)
    params = {"objective": "l2", "num_threads": 1, "verbose": -1}
    lgb.train(params, data, rounds, valid_sets=[data], callbacks=[lgb.log_evaluation()])


def main():
    lgb.register_logger(Prefixed())
    train(1)
    process = multiprocessing.Process(target=train, args=(2,))
    process.start()
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    main()
