"""Records what `torch.library` gives the dispatcher at run time, where it cannot be read."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

living: weakref.WeakValueDictionary[int, RecordedLibrary] = weakref.WeakValueDictionary()


class RecordedLibrary:
    """Stands for the compiled part of a `torch.library.Library`."""

    def __init__(self, *arguments: Any) -> None:
        make = sys.modules["torch"]._C._dispatch_library
        self.arguments = arguments
        self.calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []
        self._compiled = getattr(make, "__wrapped__", make)(*arguments)
        living[id(self)] = self

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self.call, name)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the compiled part."""
        result = getattr(self._compiled, name)(*args, **kwargs)
        self.calls[:] = [] if name == "reset" else [*self.calls, (name, args, kwargs)]
        return result


def record(skip: Callable[[], bool]) -> None:
    """Begin, once torch has been imported. `skip()` exempts a library that an import makes."""
    compiled = getattr(sys.modules["torch"], "_C", None)
    stock = getattr(compiled, "_dispatch_library", None)
    if compiled is None or stock is None or hasattr(stock, "__wrapped__"):
        return

    @functools.wraps(stock)
    def make(*arguments: Any) -> object:
        return stock(*arguments) if skip() else RecordedLibrary(*arguments)

    compiled._dispatch_library = make
