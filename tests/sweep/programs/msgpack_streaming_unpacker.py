"""A module-level packer and unpacker handle an extension type."""
# needs: msgpack

import multiprocessing
from decimal import Decimal

import msgpack

packer = msgpack.Packer(default=lambda value: msgpack.ExtType(1, str(value).encode()))
unpacker = msgpack.Unpacker(ext_hook=lambda code, data: Decimal(data.decode()), use_list=False)


def round_trip(text):
    data = packer.pack([Decimal(text), "EUR"])
    unpacker.feed(data)
    return data.hex(), list(unpacker)


def main():
    print(round_trip("1.10"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(round_trip, ("99.95",)))


if __name__ == "__main__":
    main()
