"""Readers of media keep their positions and options: as globals, arguments and subclasses."""

# needs: soundfile, rasterio, cv2, PIL
import io
import multiprocessing
import os
import zipfile

import cv2
import numpy as np
import rasterio
import soundfile
from PIL import ImageFont
from rasterio.vrt import WarpedVRT

cv2.setNumThreads(0)
PICTURE = np.random.default_rng(0).integers(0, 255, (12, 12), "u1").repeat(8, 0).repeat(8, 1)


class Labelled(soundfile.SoundFile):
    def __init__(self, path, label):
        super().__init__(path)
        self.label, self.itself = label, self

    def read(self, frames):
        return self.label, super().read(frames, "int16").tolist(), self.itself is self


class Video(cv2.VideoCapture):
    def read(self):
        return round(super().read()[1].mean() / 20)


def write_files():
    soundfile.write("a.wav", np.arange(8, dtype="i2"), 8000)
    soundfile.write("a.raw", np.arange(8, dtype="i2"), 8000, "PCM_16", "BIG")
    grid = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 0, 0, -1, 8)}
    with rasterio.open("a.tif", "w", width=8, height=8, count=1, dtype="uint8", **grid) as image:
        image.write(np.arange(64, dtype="u1").reshape(1, 8, 8))
        image.build_overviews([2])
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a.tif")
    writer = cv2.VideoWriter("a.avi", cv2.VideoWriter_fourcc(*"MJPG"), 5, (16, 16))
    for frame in range(8):
        writer.write(np.full((16, 16, 3), frame * 20, "u1"))
    writer.release()
    with open("a.ttf", "wb") as file:
        file.write(ImageFont.load_default(10).font_bytes)


def features():
    found = [len(detector.detect(PICTURE)) for detector in detectors]
    corners = [point.pt for point in detectors[1].detect(PICTURE)]
    return found, corners, clahe.apply(PICTURE).tobytes(), font.getlength("fork")


def work(sound, labelled, raw, in_memory, read_band, expected):
    print(zipped.read(1).sum(), zipped.name)
    os.chdir("..")
    print(isinstance(sound, soundfile.SoundFile), sound.read(2, "int16"), sound.name, len(sound))
    print(type(sound) is soundfile.SoundFile, labelled.read(2), type(labelled) is Labelled)
    print(raw.read(2, "int16"), in_memory.read(2, "int16"), closed.closed, read_band(1).sum())
    with WarpedVRT(overview) as warped:
        print(warped.shape, type(overview).__name__)
    print(isinstance(video, cv2.VideoCapture), video.get(cv2.CAP_PROP_POS_FRAMES), video.read())
    print(features() == expected, type(clahe).__name__, font.size, font.path)


if __name__ == "__main__":
    write_files()
    sound, labelled = soundfile.SoundFile("a.wav"), Labelled("a.wav", "speech")
    raw = soundfile.SoundFile("a.raw", "r", 8000, 1, "PCM_16", "BIG")
    with open("a.wav", "rb") as file, soundfile.SoundFile("a.wav") as closed:
        in_memory = soundfile.SoundFile(io.BytesIO(file.read()))
    for position, each in enumerate((sound, labelled, raw, in_memory), 1):
        each.seek(position)
    overview, zipped = (
        rasterio.open("a.tif", overview_level=0),
        rasterio.open("/vsizip/a.zip/a.tif"),
    )
    video = Video("a.avi", cv2.CAP_OPENCV_MJPEG)
    video.set(cv2.CAP_PROP_POS_FRAMES, 2)
    video.read()
    clahe, font = cv2.createCLAHE(3.0, (2, 3)), ImageFont.truetype("a.ttf", 17)
    detectors = [cv2.ORB_create(7, edgeThreshold=5), cv2.SIFT.create(enable_precise_upscale=True)]
    detectors[1].setSigma(1.2)
    detectors += [cv2.SimpleBlobDetector_create(), cv2.FastFeatureDetector_create(3)]
    arguments = (sound, labelled, raw, in_memory, rasterio.open("a.tif").read, features())
    worker = multiprocessing.Process(target=work, args=arguments)
    worker.start()
    worker.join()
    print("exit code", worker.exitcode)
