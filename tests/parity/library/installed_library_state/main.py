"""What the program sets or registers in an installed library reaches the workers."""

import sys
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("site-packages")))

import kit

default = kit.UNSET


def work(_):
    settings = kit.TIMEOUT, kit.SEARCH, kit.config.retries, kit.Model.scale, default is kit.UNSET
    return kit.summary(), settings, sorted(kit.Model.known), kit.encode(1.5)


class Namesake:
    """Assigns an attribute that has the name of the library's own flag."""

    def __init__(self):
        self._initialised = False


def main():
    class Tiny(kit.Model, name="tiny"):
        pass

    kit.enable_verbose()
    kit.use_backend("fast")
    kit.register("by class", Tiny, size=2)
    for n in range(2):
        kit.register(f"by name {n}", "somewhere:Else", size=n)
    kit.set_option("display", "width", 20)
    kit.set_mode("strict")
    kit.precision.set(9)
    kit.TIMEOUT = 5
    kit.SEARCH.append("mine")
    kit.config.retries = 3
    kit.Model.scale = 2
    kit.encode.register(float, lambda value: "float")
    kit.summary()
    with Pool(1) as pool:
        print(*pool.map(work, [0])[0], sep="\n")


if __name__ == "__main__":
    main()
