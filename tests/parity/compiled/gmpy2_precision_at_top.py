# needs: gmpy2
from concurrent.futures import ProcessPoolExecutor

import gmpy2
from gmpy2 import mpfr

ctx = gmpy2.get_context()
ctx.precision = 200
ctx.round = gmpy2.RoundDown


def near_integer(d):
    value = gmpy2.exp(gmpy2.const_pi() * gmpy2.sqrt(mpfr(d)))
    return d, str(value), value.precision


if __name__ == "__main__":
    with ProcessPoolExecutor(max_workers=2) as ex:
        for d, value, bits in ex.map(near_integer, [19, 43, 67, 163]):
            print(f"d={d:<4} {value} ({bits} bits)")
