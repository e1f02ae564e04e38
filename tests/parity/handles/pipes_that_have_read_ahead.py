"""What a reader has taken from a pipe or a socket, and not yet handed out, is still there."""

import multiprocessing
import os
import socket


def pipe(first, rest, mode, **options):
    """Return a reader that has read one line. `rest` is written only after that."""
    reading, writing = os.pipe()
    os.write(writing, first)
    file = open(reading, mode, **options)
    file.readline()
    os.write(writing, rest)
    os.close(writing)
    return file


def unread_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"whole\n")
    os.close(writing)
    return open(reading, encoding="utf-8", newline="")


def of_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"header\nbody")
        file = ours.makefile("rb")
    file.readline()
    return file


def show(files):
    for file in files:
        print(ascii(file.read()))


if __name__ == "__main__":
    files = [
        pipe(b"one\ntwo\nthr", b"ee\n", "rb"),
        pipe(b"one\n", b"two", "rb"),
        pipe(b"one\ntwo\ncaf\xc3", b"\xa9\n", "r", encoding="utf-8"),
        pipe(b"one\r\ntwo\r", b"three\r\n", "r", encoding="utf-8"),
        pipe(b"one\r\ntwo\r", b"\nthree", "r", encoding="utf-8", newline=""),
        pipe("one\ntwo\n".encode("utf-16"), "three".encode("utf-16")[2:], "r", encoding="utf-16"),
        unread_pipe(),
    ]
    if os.name == "posix":
        files.append(of_socket())
    else:
        files.append(pipe(b"header\nbody", b"", "rb"))
    worker = multiprocessing.Process(target=show, args=(files,))
    worker.start()
    worker.join()
