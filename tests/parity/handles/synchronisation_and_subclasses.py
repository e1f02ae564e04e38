"""Conditions, barriers, a Queue subclass and thread objects work, also in an unjoined child."""

import multiprocessing as mp
import multiprocessing.queues
import queue
import threading
from concurrent.futures import ThreadPoolExecutor


class Counted(multiprocessing.queues.JoinableQueue):
    def __init__(self, label):
        super().__init__(ctx=mp.get_context())
        self.label, self.count = label, mp.Value("i", 0)

    def put(self, item):
        self.count.value += 1
        super().put(item)


class Local(threading.local):
    def __init__(self, start):
        self.value = start


threads = ThreadPoolExecutor(1)
local = Local(5)


def work(counted, barrier, condition, waiting, thread, done):
    counted.put(counted.label)
    barrier.wait()
    with condition:
        thread.start()
        thread.join()
    other = threads.submit(lambda: local.value).result()
    print(local.value, other, [waiting.get() for _ in range(waiting.qsize())], flush=True)
    done.release()


def last_words(lock):
    with lock:
        print("after the parent's last line", flush=True)


def main():
    counted, barrier, waiting, done = (
        Counted("label"),
        mp.Barrier(2),
        queue.SimpleQueue(),
        mp.Semaphore(0),
    )
    for item in ("taken", "a", "b"):
        waiting.put(item)
    waiting.get()
    local.value = 6
    thread = threading.Thread(target=waiting.put, args=("from a thread",))
    process = mp.Process(
        target=work, args=(counted, barrier, mp.Condition(), waiting, thread, done)
    )
    process.start()
    barrier.wait()
    done.acquire()
    print(counted.get(), counted.count.value, flush=True)
    mp.Process(target=last_words, args=(mp.Lock(),)).start()


if __name__ == "__main__":
    main()
