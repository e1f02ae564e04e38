"""An error callback and disabled optimizations are in force when OpenCV rejects an image."""
# needs: cv2, numpy

import multiprocessing as mp

import cv2
import numpy as np

failures = []


def remember(status, function, message, filename, line):
    failures.append(status)


cv2.redirectError(remember)
cv2.setUseOptimized(False)


def blur(size):
    image = np.eye(3, dtype=np.uint8) * 90
    try:
        return cv2.medianBlur(image, size).tolist(), cv2.useOptimized()
    except cv2.error:
        return "refused", failures


if __name__ == "__main__":
    with mp.Pool(1) as pool:
        for outcome in pool.map(blur, [3, 4]):
            print(outcome)
