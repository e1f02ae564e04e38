"""An unused object refuses pickling, in the words of an error from a race between threads."""

import _random
import multiprocessing as mp


class Stream(_random.Random):
    def __reduce__(self):
        raise TypeError("cannot pickle a Stream during iteration")


if __name__ == "__main__":
    unused = Stream()
    process = mp.Process(target=print, args=("worker ran",))
    process.start()
    process.join()
