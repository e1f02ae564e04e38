"""The thread count and random seed of OpenCV are set before the pool starts."""
# needs: cv2, numpy

from concurrent.futures import ProcessPoolExecutor

import cv2
import numpy as np


def noise(side):
    image = np.zeros((side, side), np.uint8)
    cv2.randu(image, 0, 255)
    return cv2.getNumThreads(), int(cv2.medianBlur(image, 3).sum())


def main():
    cv2.setNumThreads(0)
    cv2.setRNGSeed(42)
    print(noise(8))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(noise, 16).result())


if __name__ == "__main__":
    main()
