"""p_tqdm maps through pathos, whose dill leaves a function's globals to the worker."""
# needs: p_tqdm

import math

from p_tqdm import p_map

if __name__ == "__main__":
    base = 10

    def digits(n):
        return math.ceil(math.log(n, base))

    print(p_map(lambda n: digits(n) + base, [5, 50, 5000], num_cpus=2, disable=True))
