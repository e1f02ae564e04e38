"""Special functions raise on singularities once asked to."""
# needs: scipy

import multiprocessing

from scipy import integrate, special


def gamma(value):
    try:
        return round(float(special.gammaln(value)), 6)
    except special.SpecialFunctionError as error:
        return f"refused: {error}"


def main():
    special.seterr(singular="raise")
    print(round(integrate.quad(special.gammaln, 1, 3)[0], 6))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(gamma, (0,)))


if __name__ == "__main__":
    main()
