import multiprocessing as mp

import __ORDER__
import kit
import registry as other_name


def look():
    return __USE__


def main(pool):
    print(pool.apply(look), pool.apply(kit.has, ["accelerate"]))


with mp.Pool(1) as pool:
    main(pool)
