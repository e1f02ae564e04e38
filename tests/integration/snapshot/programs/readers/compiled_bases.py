import concurrent.futures
import copy
import multiprocessing

import pyarrow as pa
from PySide6.QtCore import QObject, QTimer, Signal

import spawnsafe


class Window(QObject):
    clicked = Signal(int)

    def __init__(self):
        super().__init__()
        self.factor, self.timer, self.itself = 3, QTimer(self), self

    def scale(self, number):
        return self.itself.factor * number

    def tick(self):
        return self.timer.interval()

    def objectName(self):
        return super().objectName()


class Sink(pa.BufferOutputStream):
    """Its base is Cython's, whose methods do not check the type of `self`."""

    def position(self):
        return super().tell()


def first_line(use):
    try:
        return use()
    except spawnsafe.NotCarriedError as error:
        return str(error).splitlines()[0]


def work(window, sink):
    uses = (lambda: window.parent(), window.objectName, lambda: copy.copy(window), sink.position)
    for use in (*uses, lambda: window.clicked.emit(1), window.tick):
        print(first_line(use))
    own = Window()
    own.clicked.connect(print)
    own.clicked.emit(7)


def main():
    window = Window()
    worker = multiprocessing.Process(target=work, args=(window, Sink()))
    worker.start()
    worker.join()
    with multiprocessing.Pool(1) as pool:
        window.factor = 4
        print(pool.map(window.scale, [1, 2]), first_line(lambda: pool.apply(window.tick)))
    with concurrent.futures.ProcessPoolExecutor(1) as executor:
        print(executor.submit(window.scale, 3).result())


if __name__ == "__main__":
    main()
