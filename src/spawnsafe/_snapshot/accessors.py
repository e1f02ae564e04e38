"""Carries settings through a library's pair of functions, such as `get_config` and `set_config`.

That reaches state in C which no compiled setter was seen to store, as with ctypes. A getter
other than `get_config` is called only if the program names one of the pair: it may have effects.
"""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import _lifetime
from .._cpython.warning_filters import no_warnings
from .._libraries.packages import is_process_local, package_of
from .._ownership import namespace_of
from .._pickling import graph
from .._records import NamedTuple

if TYPE_CHECKING:
    from .program import Program

_ACCESSOR = re.compile(r"([gGsS])et(_?\w+)")
_READ_BY_ADAPTERS = {"", "torch", "numpy", "scipy", "cv2", "pyarrow"}
replaced: list[Setting] = []  # The values that this worker had before its parent's.
_lifetime.at_end(replaced.clear)


class Setting(NamedTuple):
    module: str
    getter: str
    setter: str
    value: Any

    @property
    def path(self) -> str:
        return f"{self.module}.{self.setter}"

    def apply(self) -> None:
        """Give this process the value, or raise."""
        module = importlib.import_module(self.module)
        get, put = getattr(module, self.getter), getattr(module, self.setter)
        with no_warnings():
            own = get()
            if own == self.value:
                return
            replaced.append(self._replace(value=own))
            try:
                put(self.value)
            except TypeError:  # It takes the parts of the value one by one.
                put(**self.value) if type(self.value) is dict else put(*self.value)
            if get() != self.value:
                raise ValueError(f"{self.getter}() does not then give the parent's value")


def read(program: Program) -> Iterator[Setting]:
    """Yield the plain values of which the program names the getter or the setter."""
    pairs = {("get_config", "set_config")}
    for match in filter(None, map(_ACCESSOR.fullmatch, program.named)):
        verbs = ("get", "set") if match[1].islower() else ("Get", "Set")
        pairs.add((verbs[0] + match[2], verbs[1] + match[2]))
    for module in program.libraries:
        if package_of(module) in _READ_BY_ADAPTERS or is_process_local(module):
            continue
        namespace = namespace_of(sys.modules.get(module))
        for getter, setter in sorted(pairs):
            if callable(namespace.get(setter)) and callable(namespace.get(getter)):
                try:
                    with no_warnings():
                        value = namespace[getter]()
                except Exception:  # It takes arguments, most likely.
                    continue
                if graph.is_plain(value):
                    yield Setting(module, getter, setter, value)
