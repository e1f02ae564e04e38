"""Assumptions that are open when the pool starts refine an expression."""
# needs: sympy

import multiprocessing

from sympy import Q, Symbol, ask, assuming, refine, sqrt

x = Symbol("x")


def analyze(shift):
    return ask(Q.positive(x + shift)), refine(sqrt(x**2), Q.real(x)) + shift


def main():
    print(analyze(1))
    with assuming(Q.positive(x)):
        print(analyze(1))
        with multiprocessing.Pool(1) as pool:
            print(pool.apply(analyze, (2,)))


if __name__ == "__main__":
    main()
