"""A thread that is nearly always idle runs a callback, which counts in two globals."""
import asyncio, multiprocessing as mp, threading, time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool

class Item:
    pass

first = {"count": 0}
between = [Item() for _ in range(5000)]
second = {"count": 0}

def count():
    first["count"] += 1
    second["count"] += 1

def event_loop():
    async def forever():
        while True:
            count()
            await asyncio.sleep(0.002)
    threading.Thread(target=asyncio.run, args=(forever(),), daemon=True).start()

def pool_callbacks(pool):
    for _ in range(5000):
        pool.apply_async(time.sleep, (0.002,), callback=lambda _: count())
    return pool.terminate

def pool():
    return pool_callbacks(mp.Pool(1))

def thread_pool():
    return pool_callbacks(ThreadPool(1))

def executor():
    executor = ProcessPoolExecutor(1)
    for _ in range(5000):
        executor.submit(time.sleep, 0.002).add_done_callback(lambda _: count())
    return lambda: executor.shutdown(cancel_futures=True)

def show():
    print(first["count"] - second["count"] in (0, 1), len(between))

def main():
    stop = __OWNER__()
    while not second["count"]:
        time.sleep(0.01)
    for _ in range(3):
        worker = mp.Process(target=show)
        worker.start()
        worker.join()
    if stop:
        stop()

main()
