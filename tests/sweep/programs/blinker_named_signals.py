"""Receivers connected to a named signal answer in a worker."""
# needs: blinker

import multiprocessing

from blinker import signal


class Auditor:
    def __init__(self, name):
        self.name = name

    def on_saved(self, sender, size):
        return f"{self.name} saw {sender} ({size} bytes)"


def save(filename):
    return [reply for _, reply in signal("saved").send(filename, size=len(filename))]


def main():
    auditor = Auditor("night shift")
    signal("saved").connect(auditor.on_saved)
    print(save("a.txt"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(save, ("report.csv",)))


if __name__ == "__main__":
    main()
