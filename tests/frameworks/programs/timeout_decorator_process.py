"""timeout-decorator runs the function that it has replaced in a process."""
# needs: timeout_decorator

import time

import timeout_decorator

LIMITS = {}


@timeout_decorator.timeout(120, use_signals=False)
def quick(n):
    return n * LIMITS["factor"]


@timeout_decorator.timeout(1, use_signals=False)
def slow():
    time.sleep(100)


if __name__ == "__main__":
    LIMITS["factor"] = 6
    print(quick(7))
    try:
        slow()
    except timeout_decorator.TimeoutError:
        print("timed out")
