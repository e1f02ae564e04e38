"""A NaN is found only by its identity, be it a library's or the program's own."""

import math
import multiprocessing
import sys

OWN = float("nan")
names = {OWN: "own", math.nan: "math's"}
rows = [(str(n), OWN) for n in range(5000)]
gaps = [[n, math.nan] for n in range(5000)]
chain = [math.nan, OWN]
for _ in range(int(sys.argv[1])):
    chain = [chain]


def look(default=math.inf):
    end = chain
    while len(end) == 1:
        (end,) = end
    return [names[x] for x in (rows[-1][1], gaps[-1][1], *end)], default is math.inf


if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(look))
