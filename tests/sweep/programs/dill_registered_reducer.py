"""A reducer registered with dill lets a worker save an object that holds a generator."""
# needs: dill

import multiprocessing

import dill


class Cursor:
    def __init__(self, position):
        self.position = position
        self.rows = (f"row {n}" for n in range(position, 100))


def checkpoint(position):
    restored = dill.loads(dill.dumps(Cursor(position)))
    return next(restored.rows), dill.dumps(0)[1]


def main():
    @dill.register(Cursor)
    def save_cursor(pickler, cursor):
        pickler.save_reduce(Cursor, (cursor.position,), obj=cursor)

    dill.settings["protocol"] = 3
    with multiprocessing.Pool(1) as pool:
        row, protocol = pool.apply(checkpoint, (41,))
    print(row, "protocol", protocol)


if __name__ == "__main__":
    main()
