"""A checksum codec registered under a new name is resolved when a worker opens an array."""
# needs: zarr

from concurrent.futures import ProcessPoolExecutor

import zarr
from zarr.codecs import Crc32cCodec
from zarr.registry import register_codec


class LabChecksum(Crc32cCodec):
    @classmethod
    def from_dict(cls, data):
        return cls()

    def to_dict(self):
        return {"name": "lab.checksum"}


def read(path):
    array = zarr.open_array(path, mode="r")
    return [type(codec).__name__ for codec in array.compressors], array[:].tolist()


def main():
    register_codec("lab.checksum", LabChecksum)
    array = zarr.create_array("counts.zarr", shape=(4,), dtype="i4", compressors=[LabChecksum()])
    array[:] = [2, 3, 5, 7]
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(read, "counts.zarr").result())


if __name__ == "__main__":
    main()
