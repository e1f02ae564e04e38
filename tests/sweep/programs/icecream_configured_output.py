"""The prefix and output function of ic are used in a child."""
# needs: icecream

import multiprocessing

from icecream import ic


def work(values):
    total = sum(values)
    ic(total, len(values))


ic.configureOutput(prefix="debug> ", outputFunction=print, argToStringFunction=lambda v: f"<{v}>")


def main():
    work([1, 2])
    process = multiprocessing.Process(target=work, args=([3, 4, 5],))
    process.start()
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    main()
