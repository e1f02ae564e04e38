"""Truncated files load and oversized ones are refused as configured."""
# needs: PIL

import io
from concurrent.futures import ProcessPoolExecutor

from PIL import Image, ImageFile


def inspect(side):
    data = io.BytesIO()
    Image.linear_gradient("L").resize((side, side)).save(data, "BMP")
    try:
        image = Image.open(io.BytesIO(data.getvalue()[:-100]))
        return image.size, image.getextrema()
    except Image.DecompressionBombError:
        return "too large"


def inspect_all(sides):
    return [inspect(side) for side in sides]


def main():
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    Image.MAX_IMAGE_PIXELS = 5000
    print(inspect(32))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(inspect_all, [64, 200]).result())


if __name__ == "__main__":
    main()
