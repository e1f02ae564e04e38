import threading, time
locks, halfway = [context.Lock()], threading.Event()
child = context.Process(target=len, args=([context.Lock()],))
child.start(), child.join()
from multiprocessing import resource_tracker
stock = resource_tracker.unregister
def slowly(*args):
    if threading.current_thread().daemon:
        halfway.set(), time.sleep(0.1)
    stock(*args)
resource_tracker.unregister = slowly
threading.Thread(target=locks.clear, daemon=True).start()
print(halfway.wait(60))
