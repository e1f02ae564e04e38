import multiprocessing, os, threading, time
from spawnsafe.testing import assert_spawn_safe
class Data:
    def __init__(self, **held): vars(self).update(held)
class Loading(Data):
    def __setstate__(self, state): eval(state["code"])
def attempt(data, **options):
    try:
        return assert_spawn_safe(data, **options)
    except AssertionError as error:
        print(" ".join(str(error).split()))
if __name__ == "__main__":
    class Guarded: pass
    queue = multiprocessing.Queue()
    copy = attempt(Data(rows=[1], queue=queue))
    print(copy.rows, copy.queue is queue)
    attempt(Data(step=lambda: 1, lock=threading.Lock(), kind=Guarded))
    attempt(Loading(code="1 / 0"))
    attempt(Loading(code="os._exit(7)"))
    attempt(Loading(code="time.sleep(200)"), timeout=0.5)
    print(multiprocessing.active_children())
