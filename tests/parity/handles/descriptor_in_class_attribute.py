"""An append-only log is held as a bare descriptor in a class attribute."""
# needs: posix

import multiprocessing
import os
import tempfile

FOLDER = tempfile.mkdtemp()


class Audit:
    target = None

    @classmethod
    def begin(cls, path):
        cls.target = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def work():
    outputs = [open(os.path.join(FOLDER, f"part{n}"), "wb") for n in range(16)]
    os.write(Audit.target, b"done")
    for output in outputs:
        output.close()


if __name__ == "__main__":
    inputs = [open(os.devnull) for _ in range(6)]
    Audit.begin(os.path.join(FOLDER, "audit"))
    worker = multiprocessing.Process(target=work)
    worker.start()
    worker.join()
    print("exit code", worker.exitcode)
    print(
        "written to",
        [n[:4] for n in os.listdir(FOLDER) if os.path.getsize(os.path.join(FOLDER, n))],
    )
