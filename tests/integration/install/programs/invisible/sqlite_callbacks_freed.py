"""A callback is freed when it is replaced, or with its connection, even if it holds that."""
import gc
import sqlite3
import weakref


class Store:
    def __init__(self):
        self.connection = sqlite3.connect(":memory:")
        self.connection.set_trace_callback(self.trace)

    def trace(self, statement):
        pass


store = weakref.ref(Store())
gc.collect()
print("freed:", store() is None)

connection, first = sqlite3.connect(":memory:"), lambda: 1
connection.create_function("f", 0, first)
first = weakref.ref(first)
connection.create_function("f", 0, lambda: 2)
print("replaced:", first() is None)
connection.close()
