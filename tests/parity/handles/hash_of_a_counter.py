"""`__hash__` and `close` read plain counters, which a `__reduce__` for checkpoints leaves out."""

import multiprocessing


class Field:
    def __init__(self):
        self.number, self.uses = 0, 0

    def __hash__(self):
        return hash(self.number)

    def close(self):
        print("used", self.uses)

    def __reduce__(self):
        return Field, ()


if __name__ == "__main__":
    field = Field()
    field.number, field.uses = 7, 3
    process = multiprocessing.Process(target=lambda: print(field.number, field.uses))
    process.start()
    process.join()
