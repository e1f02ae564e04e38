"""A plugin for a small grayscale format lets a worker open and save its files."""
# needs: PIL

import io
import multiprocessing

from PIL import Image, ImageFile, ImageOps


class TileImageFile(ImageFile.ImageFile):
    format = "GTIL"
    format_description = "Gray tile"

    def _open(self):
        header = self.fp.read(6)
        self._size = header[4], header[5]
        self._mode = "L"
        self.tile = [ImageFile._Tile("raw", (0, 0, *self.size), 6, ("L", 0, 1))]


def save_tile(image, fp, filename):
    fp.write(b"GTIL" + bytes(image.size) + image.tobytes())


Image.register_open("GTIL", TileImageFile, lambda prefix: prefix.startswith(b"GTIL"))
Image.register_save("GTIL", save_tile)
Image.register_extension("GTIL", ".gtil")


def invert(data):
    with Image.open(io.BytesIO(data)) as image:
        ImageOps.invert(image).save("inverted.gtil")
    with Image.open("inverted.gtil") as image:
        return image.format, image.size, list(image.tobytes())


if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(invert, (b"GTIL\x02\x02\x00\x40\x80\xff",)))
