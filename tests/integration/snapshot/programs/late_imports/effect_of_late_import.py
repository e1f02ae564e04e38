import multiprocessing as mp

import kit
import timm as registry

import accelerate  # noqa: F401


def look():
    return registry.is_set_up, registry.names


def main(pool):
    print(pool.apply(look)[0], pool.apply(kit.has, ["accelerate"]))
    pool.apply(kit.level, ["accelerate"])
    print(pool.apply(look))


with mp.Pool(1) as pool:
    main(pool)
