"""A file in mode "a+" keeps its position, in the worker and in the parent."""

import multiprocessing


def idle(_file):
    pass


def read_and_append(file):
    print(file.read())
    file.seek(0)
    file.write(b"three")
    file.flush()


def run(target, file):
    worker = multiprocessing.Process(target=target, args=(file,))
    worker.start()
    worker.join()


if __name__ == "__main__":
    with open("journal", "a+b") as journal:
        journal.write(b"one two ")
        journal.flush()
    with open("journal", "a+b", buffering=0) as journal:
        journal.seek(0)
        run(idle, journal)
        print(journal.read(), flush=True)
        journal.seek(4)
        run(read_and_append, journal)
        journal.seek(0)
        print(journal.read())
