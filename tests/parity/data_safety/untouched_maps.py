# needs: posix
"""Large maps of which a few pages are written: neither process makes the rest resident."""

import mmap
import multiprocessing
import resource

SIZE = 512 << 20


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


AT_FIRST = peak()  # A new program begins with the peak of the one that has started it.


def is_small():
    return peak() < AT_FIRST + (200 << 10)


def work():
    print([(memory[5], memory[SIZE // 2], memory[-1]) for memory in maps], is_small(), flush=True)
    for memory in maps:
        memory[5] = 7


if __name__ == "__main__":
    with open("data", "wb+") as file:
        file.truncate(SIZE)
        file.write(b"stored")
        file.flush()
        of_file = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    maps = [mmap.mmap(-1, SIZE), mmap.mmap(-1, SIZE + 3, flags=mmap.MAP_PRIVATE), of_file]
    for memory in maps:
        memory[SIZE // 2], memory[-1] = 1, 2
    process = multiprocessing.Process(target=work)
    process.start()
    process.join()
    print([memory[5] for memory in maps], is_small())
