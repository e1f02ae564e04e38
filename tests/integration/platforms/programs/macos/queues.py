import queue
from concurrent.futures import ProcessPoolExecutor


def move(jobs, results, small):
    while jobs.qsize():
        results.put(jobs.get())
        jobs.task_done()
    small.get()


def is_refused(full):
    try:
        full.put(0, timeout=0.01)
    except queue.Full:
        return full.full()


if __name__ == "__main__":
    jobs, results = context.JoinableQueue(), context.Queue()
    small, large = context.Queue(1), context.Queue(60)
    for number in range(200):
        jobs.put_nowait(number)
    for number in range(60):
        large.put_nowait(number)
    small.put(0)
    print([each.qsize() for each in (jobs, results, small, large)], is_refused(small), is_refused(large))
    worker = context.Process(target=move, args=(jobs, results, small))
    worker.start()
    small.put(1, timeout=60)  # This waits for the worker.
    jobs.join()
    print(jobs.qsize(), results.qsize(), sum(results.get() for _ in range(200)), results.qsize())
    worker.join()
    with ProcessPoolExecutor(1, context) as executor:
        print(executor.submit(abs, -1).result())
