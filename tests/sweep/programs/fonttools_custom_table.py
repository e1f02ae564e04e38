"""A class registered for a private font table decodes it in a worker."""
# needs: fontTools

import multiprocessing
import struct

from fontTools import ttLib
from fontTools.ttLib.tables.DefaultTable import DefaultTable


class BuildTable(DefaultTable):
    def decompile(self, data, font):
        self.major, self.minor = struct.unpack(">HH", data)

    def compile(self, font):
        return struct.pack(">HH", self.major, self.minor)


ttLib.registerCustomTableClass("BILD", __name__, "BuildTable")


def bump(data):
    table = ttLib.newTable("BILD")
    table.decompile(data, None)
    table.minor += 1
    return type(table).__name__, table.major, table.minor, table.compile(None).hex()


if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(bump, (b"\x00\x02\x00\x09",)))
