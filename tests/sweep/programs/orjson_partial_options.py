"""A serializer with options and a cached fragment is set up once."""
# needs: orjson

from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from functools import partial

import orjson

dumps = partial(
    orjson.dumps,
    default=sorted,
    option=orjson.OPT_SORT_KEYS | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z,
)
HEADER = orjson.Fragment(b'{"version":2}')


def encode(day):
    return dumps({"when": datetime(2020, 1, day), "tags": {"b", "a"}, "head": HEADER})


def main():
    print(encode(1))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(encode, 9).result())


if __name__ == "__main__":
    main()
