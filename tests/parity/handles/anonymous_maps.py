"""An anonymous mmap stays shared: with a process, its child, a pool, and through its views."""

import ctypes
import mmap
import multiprocessing


def run(target, *arguments):
    process = multiprocessing.Process(target=target, args=arguments)
    process.start()
    process.join()


def inner():
    board[2:3] = b"c"


def outer(counter):
    print("position", board.tell(), "sees", board[:1], flush=True)
    board[1:2] = b"b"
    counter.value += 1
    private[:1] = b"x"
    run(inner)


def read(index):
    return board[index : index + 1]


if __name__ == "__main__":
    board, private = mmap.mmap(-1, 100_000), mmap.mmap(-1, 1, access=mmap.ACCESS_COPY)
    board.write(b"a")
    counter = ctypes.c_int.from_buffer(board, 99_000)
    run(outer, counter)
    run(outer, counter)
    print(board[:3], counter.value, private[:])
    with multiprocessing.Pool(2) as pool:
        board[3:4] = b"d"
        print(pool.map(read, range(4)))
