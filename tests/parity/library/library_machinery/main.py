"""What libraries set up for the program at run time, in ways of their own, reaches the workers."""

import random
import sys
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("site-packages")))

import faking
import shop

shop.set_seed(5)


def work():
    state = shop.describe(), shop.options.strict, shop.dice.randrange(1000)
    return state, shop.current_context().label, faking.ask()


def draw():
    return random.random()


if __name__ == "__main__":
    shop.start()
    shop.reconfigure(20)
    shop.add_sink()
    shop.dice.seed(1)
    shop.options.strict = True
    shop.precise.set_bits(100)
    with shop.Context() as context, faking.Faked("fake"):
        context.label = "inner"
        with Pool(1) as pool:
            print(pool.apply(work))
            print(pool.apply(draw) == draw())
    print(shop.counter())
