"""A class leaves a table out of checkpoints, and has an int whose name contains 'handle'."""

import multiprocessing as mp


class Model:
    def __init__(self, counter):
        setattr(self, counter, 0)
        self.overrides = {"rate": 5}

    def __getstate__(self):  # For checkpoints. Fork never calls it.
        return {**vars(self), "overrides": {}}


def show():
    for name, model in MODELS.items():
        print(name, model.overrides.get("rate", 1))


if __name__ == "__main__":
    MODELS = {name: Model(name) for name in ("processed", "handled")}
    process = mp.Process(target=show)
    process.start()
    process.join()
