"""A shared encoder and decoder keep decimals exact."""
# needs: simplejson

import multiprocessing
from decimal import Decimal

import simplejson

encoder = simplejson.JSONEncoder(sort_keys=True, ignore_nan=True, bigint_as_string=True)
decoder = simplejson.JSONDecoder(parse_float=Decimal)


def reprice(text):
    item = decoder.decode(text)
    return encoder.encode({"price": item["price"] * 3, "id": 2**60, "gap": float("nan")})


def main():
    print(reprice('{"price": 0.10}'))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(reprice, ['{"price": 1.10}']))


if __name__ == "__main__":
    main()
