"""Each thread has its own trace and profile functions after a start, and they go on being called."""

import multiprocessing
import sys
import threading


def watch(seen):
    def trace(frame, event, _argument):
        seen.add((event, frame.f_code.co_name))
        return trace

    def profile(frame, event, _argument):
        seen.add(("profiled", frame.f_code.co_name))

    sys.settrace(trace)
    sys.setprofile(profile)
    return trace, profile


def afterwards():
    return None


def report(seen, hooks):
    afterwards()
    is_kept = (sys.gettrace(), sys.getprofile()) == hooks
    sys.settrace(None)
    sys.setprofile(None)
    print(is_kept, sorted(event for event, name in seen if name == "afterwards"))


def spin():
    seen = set()
    hooks = watch(seen)
    ready.set()
    while not done.is_set():
        pass
    report(seen, hooks)


if __name__ == "__main__":
    ready, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=spin)
    thread.start()
    ready.wait()
    for _ in range(2):
        process = multiprocessing.Process(target=int)
        process.start()
        process.join()
    done.set()
    thread.join()
