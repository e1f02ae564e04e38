"""A Qt object's method is a process's target, and uses all that its class has in Python."""

# needs: PySide6
import functools
import multiprocessing

from PySide6.QtCore import QCoreApplication, QObject, Signal


class Base(QObject):
    made = 0

    def describe(self):
        return "base"


class Window(Base):
    clicked = Signal()

    def __init__(self, parent=None):
        super().__init__(parent)
        self.files, self.owner = ["a", "b"], parent
        self.child = None if parent else Window(self)
        Window.made += 1

    @property
    def first(self):
        return self.files[0]

    @first.setter
    def first(self, name):
        self.files[0] = name

    @functools.cached_property
    def joined(self):
        return "+".join(self.files)

    def __len__(self):
        return len(self.files)

    def describe(self):
        return f"{self.__class__ is Window} on {super().describe()}"

    def convert(self, windows):
        self.first, self.done = "c", True
        type(self).made += 1
        print(self.joined, len(self), self.describe(), self.done, self.made, Window.made)
        print(isinstance(self, QObject), type(self).__name__, hasattr(self, "missing"))
        print(self.child.owner is self, windows[self], self.child.first, flush=True)


if __name__ == "__main__":
    application = QCoreApplication([])
    window = Window()
    process = multiprocessing.Process(target=window.convert, args=({window: "found"},))
    process.start()
    process.join()
    print("exit code", process.exitcode)
