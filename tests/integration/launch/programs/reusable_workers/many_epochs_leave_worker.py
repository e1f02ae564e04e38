import threading
worker = psutil.Process(workers())
def held():
    assert workers() == worker.pid
    while any(thread.name == "QueueFeederThread" for thread in threading.enumerate()):
        time.sleep(0.01)  # Such a thread closes its queue's pipe as it ends.
    count = "num_fds" if os.name == "posix" else "num_threads"
    return getattr(worker, count)(), getattr(psutil.Process(), count)()
# The worker's count may be read during its reset. A leak adds 35.
before = list(map(max, *[held() for _ in range(5)])), worker.memory_info().rss
after = list(map(min, *[held() for _ in range(40)][-5:])), worker.memory_info().rss
print(all(a <= b + 1 for a, b in zip(after[0], before[0])), after[1] - before[1] < 10e6)
os.environ["SPAWNSAFE_IDLE_SECONDS"] = "0.5"
workers()
while worker.is_running():
    time.sleep(0.1)
print("ended")
