"""A worker prints wherever the parent's sys.stdout pointed when it started."""

import contextlib
import io
import sys
from multiprocessing import Process
from pathlib import Path


class Prefixed:
    def __init__(self, stream):
        self.stream = stream

    def write(self, text):
        self.stream.write(text.replace("hello", "[log] hello"))

    def flush(self):
        self.stream.flush()


def run():
    process = Process(target=print, args=("hello",))
    process.start()
    process.join()


if __name__ == "__main__":
    print("unflushed, and first")
    with contextlib.redirect_stdout(Prefixed(sys.stdout)):
        run()
    with contextlib.redirect_stdout(io.StringIO()) as captured:
        run()
    with open("out.txt", "w") as file, contextlib.redirect_stdout(file):
        run()
    run()
    print(repr(captured.getvalue()), Path("out.txt").read_text().split())
