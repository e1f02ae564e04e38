import os, threading, time
class Opens:
    __del__ = lambda self: None  # A finaliser makes a snapshot use its hooks.
    def __reduce__(self):
        return open, (os.__file__, "rb", 0)
class Starts(Opens):
    def __reduce__(self):
        return start, ()
def start():
    thread = threading.Thread(target=time.sleep, args=(99,), daemon=True)
    thread.start()
    return thread
