import threading
from multiprocessing import Lock, Manager, Pool
with Manager():
    lock = Lock()
    class Guarded:
        guard = threading.Lock()
    def task(_):
        with lock:
            return "named"
    with Pool(1) as pool:
        print(pool.map(task, [Guarded()]), pool.apply(lambda: lock.acquire()))
