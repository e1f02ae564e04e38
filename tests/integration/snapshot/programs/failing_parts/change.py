import builtins, logging, multiprocessing, os, signal, sys, types, warnings

import kit
import spawnsafe


def fail(*_):
    raise ValueError("only at home")


class Homebound(kit.Unloadable):
    def __reduce__(self):
        return fail, ()


if __name__ == "__main__":
    bad = kit.Unloadable()
    __CHANGE__
    kit.good = "carried"
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(lambda: kit.good))
