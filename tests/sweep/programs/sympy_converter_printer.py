"""A sympify converter and global printer settings format the formulas of a worker."""
# needs: sympy

from concurrent.futures import ProcessPoolExecutor

import sympy
from sympy.core.sympify import converter
from sympy.printing.str import StrPrinter


class Percent:
    def __init__(self, points):
        self.points = points


converter[Percent] = lambda rate: sympy.Rational(rate.points, 100)
StrPrinter.set_global_settings(order="rev-lex")
t = sympy.Symbol("t", positive=True)


def growth(rate):
    return sympy.sstr(sympy.expand((1 + sympy.sympify(rate) * t) ** 2))


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(*executor.map(growth, [Percent(5), Percent(50)]), sep="\n")
