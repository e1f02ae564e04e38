"""A new protocol and a compression suffix are resolved from a URL."""
# needs: fsspec

import base64
import io
import multiprocessing

import fsspec
from fsspec.compression import register_compression

ASSETS = {"motd.b64": base64.b64encode(b"doors open at nine")}


class AssetFileSystem(fsspec.AbstractFileSystem):
    protocol = "asset"

    def _open(self, path, mode="rb", **kwargs):
        return io.BytesIO(ASSETS[path])


def unwrap(file, mode="rb", **kwargs):
    return io.BytesIO(base64.b64decode(file.read()))


fsspec.register_implementation("asset", AssetFileSystem)
register_compression("base64", unwrap, "b64")


def read(url):
    with fsspec.open(url, "rt", compression="infer") as file:
        return file.read()


if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(read, ("asset://motd.b64",)))
