"""Prints how many workers an executor has started, and what the later ones see."""
import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from os import close, dup, dup2, pipe as make_pipe  # With `os.dup`, any number might be a descriptor.

from spawnsafe._compat import pools

pools.STARTS_ON_DEMAND = True  # As on Windows.
state = "first"
os.environ["STATE"] = "first"


def meet(number, count):
    """Return once `count` tasks are running, each in a worker of its own."""
    open(f"arrived{number}", "w").close()
    while not all(os.path.exists(f"arrived{n}") for n in range(count)):
        time.sleep(0.01)
    print("printed\n", end="", flush=True)
    return multiprocessing.current_process().name, state, os.environ["STATE"]


def workers_for_one_task(**options):
    with ProcessPoolExecutor(2, **options) as executor:
        executor.submit(abs, 1).result()
        return len(multiprocessing.active_children())


def main():
    global state, pipe
    with ProcessPoolExecutor(4) as executor:
        for number in range(5):
            executor.submit(abs, number).result()
        print(len(multiprocessing.active_children()), multiprocessing.Process().name, flush=True)
        state = os.environ["STATE"] = "second"
        stdout, (unread, elsewhere) = dup(1), make_pipe()
        dup2(elsewhere, 1)
        futures = [executor.submit(meet, number, 3) for number in range(2)]
        thread = threading.Thread(target=lambda: futures.append(executor.submit(meet, 2, 3)))
        thread.start()
        thread.join()
        dup2(stdout, 1)
        close(stdout), close(unread), close(elsewhere)
        print(sorted(future.result(60) for future in futures), flush=True)
        print(len(multiprocessing.active_children()))
    print("with an initializer", workers_for_one_task(initializer=int))
    pipe = multiprocessing.Pipe()
    print("with a pipe", workers_for_one_task(), (lambda: len(pipe))())


if __name__ == "__main__":
    main()
