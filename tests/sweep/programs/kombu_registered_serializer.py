"""A serializer and a JSON type are registered for message bodies."""
# needs: kombu, msgpack

import multiprocessing
import zlib
from fractions import Fraction

import msgpack
from kombu import serialization
from kombu.utils.json import register_type

serialization.register(
    "zpack",
    lambda body: zlib.compress(msgpack.packb(body)),
    lambda data: msgpack.unpackb(zlib.decompress(data)),
    content_type="application/x-zpack",
    content_encoding="binary",
)
register_type(Fraction, "fraction", str, Fraction)


def consume(content_type, encoding, data):
    return content_type, serialization.loads(data, content_type, encoding)


if __name__ == "__main__":
    messages = [
        serialization.dumps({"job": 4}, serializer="zpack"),
        serialization.dumps({"done": Fraction(3, 8)}, serializer="json"),
    ]
    with multiprocessing.Pool(1) as pool:
        for message in pool.starmap(consume, messages):
            print(message)
