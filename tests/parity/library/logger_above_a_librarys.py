"""The import makes the logger "concurrent.futures", and only a place for "concurrent"."""

import logging
import sys
from concurrent.futures import ProcessPoolExecutor


def speak():
    logging.getLogger("concurrent.futures").info("heard")


if __name__ == "__main__":
    logging.getLogger("concurrent").setLevel(logging.INFO)
    logging.getLogger("concurrent").addHandler(logging.StreamHandler(sys.stdout))
    with ProcessPoolExecutor(1) as executor:
        executor.submit(speak).result()
