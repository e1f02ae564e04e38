"""Hooks given to os.register_at_fork and to multiprocessing run as they do around a fork."""
# needs: posix

import os
from multiprocessing import Process, util

events = []


class Cache:
    def __init__(self):
        self.entries = ["parent's"]
        util.register_after_fork(self, lambda cache: cache.entries.clear())


def work(cache):
    print("child", events, cache.entries, oct(os.umask(0)), flush=True)


if __name__ == "__main__":
    os.register_at_fork(
        before=lambda: events.append("before"),
        after_in_parent=lambda: events.append("parent"),
        after_in_child=lambda: events.append("child"),
    )
    for mask in (0o027, 0o077):
        os.umask(mask)
        process = Process(target=work, args=(Cache(),))
        process.start()
        process.join()
    print("parent", events)
