"""An animation encoded when the module loads is decoded by frame."""
# needs: imageio, numpy

import multiprocessing

import imageio.v3 as iio
import numpy as np

FRAMES = np.stack([np.full((8, 8, 3), 40 * i, dtype="uint8") for i in range(4)])
ANIMATION = iio.imwrite("<bytes>", FRAMES, extension=".gif")
reader = iio.imopen(ANIMATION, "r", extension=".gif")


def brightness(index):
    frame = reader.read(index=index)
    return frame.shape, float(frame.mean())


def main():
    print(brightness(1))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(brightness, (3,)))


if __name__ == "__main__":
    main()
