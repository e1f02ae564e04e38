"""A codec registered under its own id is built from a stored configuration."""
# needs: numcodecs, numpy

from multiprocessing import Pool

import numcodecs
import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_bytes, ndarray_copy


class Mask(Codec):
    codec_id = "xor_mask"

    def __init__(self, key):
        self.key = key

    def encode(self, buf):
        return (np.frombuffer(ensure_bytes(buf), "u1") ^ self.key).tobytes()

    def decode(self, buf, out=None):
        return ndarray_copy(self.encode(buf), out)


numcodecs.register_codec(Mask)


def restore(chunk, configs):
    for config in reversed(configs):
        chunk = numcodecs.get_codec(config).decode(chunk)
    return bytes(chunk)


if __name__ == "__main__":
    chain = [Mask(0x5A), numcodecs.Zstd(level=3)]
    chunk = b"tide table"
    for codec in chain:
        chunk = codec.encode(chunk)
    with Pool(1) as pool:
        print(pool.apply(restore, (chunk, [codec.get_config() for codec in chain])))
