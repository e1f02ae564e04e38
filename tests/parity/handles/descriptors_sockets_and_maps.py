"""Bare descriptors, sockets, mapped files and shared structures stay shared with the child."""

import ctypes
import mmap
import os
import socket
import tempfile
from multiprocessing import Manager, Process, Value
from multiprocessing.shared_memory import ShareableList
from multiprocessing.sharedctypes import RawArray


class Point(ctypes.Structure):
    _fields_ = [("x", ctypes.c_int), ("y", ctypes.c_double * 2)]


def work(writer, listener, mapping, points, second, private, total, listed, managed):
    os.write(writer, b"by number")
    with listener.accept()[0] as peer:
        peer.sendall(b"by socket")
    mapping.write(b"XY")
    points[0].x, second.y[1], private.x = 1, 2.5, 3
    with total.get_lock():
        total.value += private.y[0]
    listed[0] = 9
    managed["seen"] = True


def main():
    reader, writer = os.pipe()
    with tempfile.TemporaryFile() as file:
        file.write(b"abcd")
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0)
    mapping.seek(1)
    points, private, total = RawArray(Point, 2), Point(0, (4, 0)), Value("d", 1)
    listed = ShareableList([1])
    with socket.create_server(("127.0.0.1", 0)) as listener, Manager() as manager:
        managed = manager.dict()
        shared = (points, points[1], private, total, listed, managed)
        process = Process(target=work, args=(writer, listener, mapping, *shared))
        process.start()
        with socket.create_connection(listener.getsockname()) as client:
            print(os.read(reader, 20), client.recv(20))
        process.join()
        print(mapping[:], points[0].x, points[1].y[1], private.x, total.value, listed[0], managed)
    listed.shm.close()
    listed.shm.unlink()


if __name__ == "__main__":
    main()
