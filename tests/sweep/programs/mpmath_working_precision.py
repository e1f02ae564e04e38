"""A raised working precision is used for integration in a worker."""
# needs: mpmath

from concurrent.futures import ProcessPoolExecutor

from mpmath import exp, mp, quad


def integral(upper):
    return str(quad(lambda t: exp(-(t**2)), [0, upper]))


def main():
    mp.dps = 30
    print(integral(1))
    with mp.workdps(45):
        with ProcessPoolExecutor(max_workers=1) as executor:
            print(executor.submit(integral, 2).result())


if __name__ == "__main__":
    main()
