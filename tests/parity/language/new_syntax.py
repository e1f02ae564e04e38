"""Type parameters, aliases, exception groups and lazy imports, where Python has them."""

import sys
from multiprocessing import Process

SOURCE = """
type Tree[T] = list[Tree[T]] | T
type Pair = tuple[int, int]
class Stack[T: int, *Ts, **P]:
    item: T
    def push[U](self, value: U) -> "Stack": return self
group = ExceptionGroup("many", [ValueError(1)])
def describe():
    return (Tree.__name__, Pair.__value__, Stack.__type_params__[0].__bound__,
            Stack[int, str, ...].__origin__ is Stack, sorted(Stack.__annotations__),
            sorted(Stack.push.__annotations__), repr(group.exceptions), str(Tree[int]))
"""
LAZY = """
lazy import colorsys, xml.dom.minidom, email.mime.text as text
lazy from fractions import Fraction as Ratio
def lazily():
    return colorsys.__name__, xml.dom.minidom.__name__, text.__name__, Ratio(1, 2) * 4
"""


def work():
    names = ("colorsys", "xml.dom.minidom", "email.mime.text", 2)
    print(sys.version_info < (3, 15) or lazily() == names)  # noqa: F821
    print(sys.version_info < (3, 12) or describe() == expected, flush=True)  # noqa: F821


if __name__ == "__main__":
    if sys.version_info >= (3, 12):
        exec(SOURCE)
        expected = describe()  # noqa: F821
    if sys.version_info >= (3, 15):
        exec(LAZY)
    process = Process(target=work)
    process.start()
    process.join()
