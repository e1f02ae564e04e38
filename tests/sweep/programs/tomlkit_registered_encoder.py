"""A registered encoder writes decimals into a parsed document."""
# needs: tomlkit

from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

import tomlkit
from tomlkit.exceptions import ConvertError


def encode_decimal(value):
    if isinstance(value, Decimal):
        return tomlkit.float_(str(value))
    raise ConvertError(f"cannot convert {type(value)}")


def update(price):
    document = tomlkit.parse("[item]  # stock\nname = 'pen'\n")
    document["item"]["price"] = Decimal(price)
    return tomlkit.dumps(document)


def main():
    tomlkit.register_encoder(encode_decimal)
    print(update("1.5"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(update, "2.25").result())


if __name__ == "__main__":
    main()
