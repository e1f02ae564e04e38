import multiprocessing
import os

import keeper


def work(number):
    print(keeper.read(), os.pread(number, 9, 0), flush=True)


def run(number):
    process = multiprocessing.Process(target=work, args=[number])
    process.start()
    process.join()
    return process._popen.is_from_forkserver


if __name__ == "__main__":
    with open("mine", "wb+", buffering=0) as mine:
        mine.write(b"mine")
        print(run(mine.fileno()), flush=True)
        # One of these is the number that `keeper` has in the fork server.
        numbers = [os.dup2(mine.fileno(), number) for number in range(500, 520)]
        print(run(numbers[13]), flush=True)
        for number in numbers:
            os.close(number)
        print(run(mine.fileno()))
