"""Prints what each reader gives in a worker, after its file has met each fate at each moment."""

import multiprocessing
import os
import shutil

import cv2
import duckdb
import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import rasterio
import safetensors.numpy
import soundfile
import sqlalchemy as sa
from PIL import ImageFont

import spawnsafe


def write_raster(path):
    grid = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 0, 0, -1, 8)}
    with rasterio.open(path, "w", "GTiff", 1, 1, 1, dtype="uint8", **grid) as image:
        image.write(np.ones((1, 1, 1), "u1"))


def write_video(path):
    writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"MJPG"), 5, (16, 16))
    writer.write(np.zeros((16, 16, 3), "u1"))
    writer.release()


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["x"] = [1]


def write_bytes(path, content):
    with open(path, "wb") as file:
        file.write(content)


def used_engine(path):
    engine = sa.create_engine(f"sqlite:///{path}")
    with engine.begin() as connection:
        connection.execute(sa.text("create table if not exists t (x)"))
    return engine


def read_only_store(path):
    return lmdb.open(path, subdir=False, readonly=True, lock=False)


# By file name: how to write it, to open it, and to use the reader.
KINDS = {
    "a.wav": (lambda p: soundfile.write(p, [0.5], 8000), soundfile.SoundFile, len),
    "a.tif": (write_raster, rasterio.open, lambda r: r.read()),
    "a.avi": (write_video, cv2.VideoCapture, lambda r: r.read()),
    "a.h5": (write_hdf5, lambda p: h5py.File(p)["x"], np.asarray),
    "a.parquet": (lambda p: pq.write_table(pa.table({"x": [1]}), p), pq.ParquetFile, lambda r: r.read()),
    "a.bin": (lambda p: write_bytes(p, b"contents"), pa.memory_map, lambda r: r.read()),
    "a.safetensors": (
        lambda p: safetensors.numpy.save_file({"x": np.ones(1)}, p),
        lambda p: safetensors.safe_open(p, "np"),
        lambda r: r.keys(),
    ),
    "a.ttf": (
        lambda p: write_bytes(p, ImageFont.load_default(9).font_bytes),
        ImageFont.truetype,
        lambda r: r.getlength("a"),
    ),
    "a.mdb": (lambda p: lmdb.open(p, subdir=False).close(), read_only_store, lambda r: r.begin()),
    "a.duckdb": (
        lambda p: duckdb.connect(p).close(),
        lambda p: duckdb.connect(p, read_only=True, config={"threads": 1}),
        lambda r: r.execute("select 1"),
    ),
    "a.db": (str, used_engine, lambda r: r.connect().execute(sa.text("select * from t"))),
}


def replace(path):
    shutil.copy(path, "new")
    os.replace("new", path)


def append(path):
    with open(path, "ab") as file:
        file.write(b"\0")


FATES = {"kept": str, "deleted": os.remove, "replaced": replace, "changed": append}


def is_open(path):
    with open("/proc/self/maps") as maps:
        links = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
        return any(path in line for line in [*maps, *links])


def work(readers, go):
    print("open at the start:", [path for path in readers if is_open(path)], flush=True)
    go.send(None)
    go.recv()
    for path, (reader, use) in readers.items():
        try:
            use(reader)
            outcome = "kept" if is_open(path) else "not open"
        except Exception as error:  # SQLAlchemy wraps ours.
            outcome = str(error).partition(f"its file {path} has been ")[2].split()[0]
        print(*path.split(os.sep)[-3:], outcome)


def main():
    top, readers = os.getcwd(), {}
    for moment in ("before", "after"):
        for fate in FATES:
            os.makedirs(os.path.join(top, moment, fate))
            os.chdir(os.path.join(top, moment, fate))
            for name, (write, open_it, use) in KINDS.items():
                write(name)
                # LMDB does not tell from which folder it was opened.
                given = os.path.abspath(name) if name == "a.mdb" else name
                readers[os.path.abspath(name)] = (open_it(given), use)
    os.chdir(top)

    def meet_fates(moment):
        for path in readers:
            if path.split(os.sep)[-3] == moment:
                FATES[path.split(os.sep)[-2]](path)

    meet_fates("before")
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.Process(target=work, args=(readers, theirs))
    worker.start()
    theirs.close()
    ours.recv()
    meet_fates("after")
    ours.send(None)
    worker.join()


if __name__ == "__main__":
    main()
