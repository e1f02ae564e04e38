"""Region properties measured in the parent are evaluated lazily by a worker."""
# needs: skimage, numpy

import multiprocessing

import numpy as np
from skimage import draw, measure

regions = []


def brightest(mask, intensity):
    return intensity[mask].max()


def describe(index):
    region = regions[index]
    return region.bbox, float(region.area), float(region.brightest)


def main():
    image = np.zeros((30, 30))
    image[draw.disk((7, 7), 4)] = 0.5
    image[draw.disk((20, 20), 6)] = 0.9
    labels = measure.label(image > 0)
    regions.extend(measure.regionprops(labels, image, extra_properties=[brightest]))
    print(describe(0))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(describe, [1]))


if __name__ == "__main__":
    main()
