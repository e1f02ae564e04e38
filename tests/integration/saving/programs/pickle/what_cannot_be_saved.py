import multiprocessing, sqlite3, threading
database = sqlite3.connect(":memory:")
class Model:
    def __init__(self):
        self.rows = (n for n in range(3))
def guarded(lock):
    return lambda: lock
obj = [Model(), lambda: database, guarded(threading.Lock()), multiprocessing.Lock()]
