"""Weak containers keep their members, and no destructor or finalizer of the parent's runs twice."""

import os
import weakref
from multiprocessing import Process

PARENT = os.getpid()


class Resource:
    everyone = weakref.WeakSet()

    def __init__(self, name):
        self.name = name
        Resource.everyone.add(self)

    def greet(self):
        return self.name

    def __del__(self):
        if os.getpid() != PARENT:
            print("finalised in the child:", self.name, flush=True)


def work(by_name, notes, method, proxy, dead):
    print(sorted(r.name for r in Resource.everyone), by_name["a"].name, notes[by_name["a"]])
    print(method()(), proxy.name, dead())
    by_name["temporary"] = set()
    print(sorted(by_name), flush=True)


def main():
    kept = [Resource("a"), Resource("b")]
    Resource.default = kept[1]
    weakref.finalize(kept[0], print, "finalizer")
    by_name = weakref.WeakValueDictionary(a=kept[0])
    notes = weakref.WeakKeyDictionary({kept[0]: "note"})
    arguments = (by_name, notes, weakref.WeakMethod(kept[1].greet), weakref.proxy(kept[1]))
    process = Process(target=work, args=(*arguments, weakref.ref(set())))
    process.start()
    process.join()


if __name__ == "__main__":
    main()
