import sys


class Thing:
    def version(self):
        return "first"


def level():
    return sys.modules["__main__"].LEVEL
