"""A silenced warning and a default retry policy apply in the worker."""
# needs: urllib3

import multiprocessing
import warnings

import urllib3
from urllib3.exceptions import InsecureRequestWarning
from urllib3.util import Retry


def policy(status):
    warnings.warn("unverified request", InsecureRequestWarning)
    retry = Retry.from_int(None)
    return retry.total, retry.is_retry("GET", status)


def main():
    warnings.simplefilter("error", urllib3.exceptions.HTTPWarning)
    urllib3.disable_warnings(InsecureRequestWarning)
    Retry.DEFAULT = Retry(total=7, status_forcelist=[502, 503])
    print(policy(404))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(policy, [503]))


if __name__ == "__main__":
    main()
