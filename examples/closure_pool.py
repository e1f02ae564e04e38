"""A script written for fork: no main guard, a closure, and a global that is set at run time.

Plain `python` cannot run it on Windows, on macOS, or from Python 3.14. This can, anywhere:

    spawnsafe run --start-method spawn examples/closure_pool.py
"""

from collections import Counter
from multiprocessing import Pool, Value

stop_words = set()
lines_read = Value("i", 0)


def make_counter(shortest):
    def count(line):
        with lines_read.get_lock():
            lines_read.value += 1
        return Counter(w for w in line.split() if len(w) >= shortest and w not in stop_words)

    return count


stop_words.update(["the", "and"])
lines = ["the fork and the spawn", "a spawn is no fork", "the spawn and the pool"]
with Pool(2) as pool:
    total = sum(pool.map(make_counter(shortest=3), lines), Counter())
print(lines_read.value, "lines:", total.most_common())
