import sys


class Replacement:
    count = 0

    def __call__(self):
        return self.count, FACTOR


FACTOR = 2
sys.modules[__name__] = Replacement()
