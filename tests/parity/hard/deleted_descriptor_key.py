"""An entry that is removed from a library's table stays removed, whatever its key."""

import multiprocessing
import pprint


def show():
    print(pprint.pformat(dict.fromkeys("abcdefgh", 0), width=20))


if __name__ == "__main__":
    del pprint.PrettyPrinter._dispatch[dict.__repr__]
    worker = multiprocessing.Process(target=show)
    worker.start()
    worker.join()
