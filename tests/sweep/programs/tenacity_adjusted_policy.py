"""The retry policy of a decorated function is changed at startup."""
# needs: tenacity

import multiprocessing

from tenacity import RetryError, retry, stop_after_attempt


@retry(stop=stop_after_attempt(2))
def flaky(outcomes):
    if not outcomes.pop(0):
        raise OSError("try again")
    return "ok"


def attempt(failures):
    try:
        return flaky([False] * failures + [True]), flaky.statistics["attempt_number"]
    except RetryError:
        return "gave up"


def main():
    print(attempt(3))
    flaky.retry.stop = stop_after_attempt(6)
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(attempt, [4]))


if __name__ == "__main__":
    main()
