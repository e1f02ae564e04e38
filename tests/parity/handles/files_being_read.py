"""A child goes on reading each file from where the parent had got to."""

import bz2
import csv
import gzip
import io
import tempfile
from multiprocessing import Process
from pathlib import Path


def work(files):
    print(
        ascii(files["readline"].readline()), ascii(next(files["iterated"])), files["binary"].read(3)
    )
    print(ascii(next(files["rows"])), ascii(files["verbatim"].readline()), files["raw"].read(2))
    print(ascii(files["gzip"].readline()), files["bz2"].read(3), files["memory"].read())
    print(
        files["closed"].closed, files["closed"].name, files["binary"].name, files["readline"].mode
    )
    files["temporary"].seek(0)
    print(files["temporary"].read(), flush=True)
    files["writer"].writerow(["from", "child"])
    files["written"].flush()


def main():
    text = "".join(f"l\xednea,{n}\r\n" for n in range(3000)).encode()
    Path("data.txt").write_bytes(text)
    Path("data.gz").write_bytes(gzip.compress(text))
    Path("data.bz2").write_bytes(bz2.compress(text))
    files = {
        name: open("data.txt", encoding="utf-8") for name in ("readline", "iterated", "closed")
    }
    files.update(binary=open("data.txt", "rb"), raw=open("data.txt", "rb", buffering=0))
    files["verbatim"] = open("data.txt", encoding="utf-8", newline="")
    files["rows"] = csv.DictReader(open("data.txt", encoding="utf-8", newline=""))
    files.update(gzip=gzip.open("data.gz", "rt", encoding="utf-8"), bz2=bz2.open("data.bz2"))
    files.update(memory=io.StringIO("abc"), temporary=tempfile.NamedTemporaryFile())
    files["written"] = open("out.csv", "w", newline="")
    files["writer"] = csv.writer(files["written"], delimiter=";")
    for name in ("readline", "verbatim", "gzip", "bz2"):
        files[name].readline()
    next(files["iterated"]), next(files["iterated"]), next(files["rows"])
    files["binary"].read(7), files["memory"].read(1), files["closed"].close()
    files["temporary"].write(b"kept")
    files["temporary"].flush()
    process = Process(target=work, args=(files,))
    process.start()
    process.join()
    print(files["raw"].tell(), Path("out.csv").read_bytes(), Path(files["temporary"].name).exists())


if __name__ == "__main__":
    main()
