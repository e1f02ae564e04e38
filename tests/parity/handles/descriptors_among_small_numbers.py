"""Bare descriptors travel under any name, from a helper, or inside an object."""

# needs: posix
import multiprocessing
import os


def channel():
    return os.pipe()


class Link:
    def __init__(self):
        self.ends = os.pipe()


def send(first, link):
    os.write(first, b"1")
    os.write(link.ends[1], b"2")
    os.write(out, b"3")


def start(*arguments):
    process = multiprocessing.Process(target=send, args=arguments)
    process.start()
    process.join()


def main():
    near, far = channel()
    link = Link()
    start(far, link)
    print(os.read(near, 1), os.read(link.ends[0], 1), os.read(back, 1))


if __name__ == "__main__":
    back, out = channel()
    main()
