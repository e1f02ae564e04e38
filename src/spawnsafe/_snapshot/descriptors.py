"""Finds the descriptors that a snapshot holds as bare numbers, as after `r, w = os.pipe()`.

`capture` asks, in the parent. Fork passes on every descriptor. But a worker that holds the write
end of a pipe keeps the reader from seeing its end, which would hang a program written for spawn.
So a descriptor that no object in the snapshot owns is passed only if both of these are true:

- some code *handles descriptors*: it calls `os.pipe`, `os.write`, `fileno` or the like;
- the number is in that code's data. For the user's code, that is all that the program holds. For a
  library's, it is the instances of that class, or the changed globals of that module.

Any other number fails in the worker when it is used (see `_launch.posix_numbering`).
"""

from __future__ import annotations

import functools
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from .._compat import descriptor_table, layout, mp
from .._inspect import bytecode, graph
from .._inspect.ownership import functions_in, is_user_class
from .._pickling import files, recipes
from .._pickling.pickler import Classifier
from .library_patches import Patch
from .program import Program

# The functions of `os` that return or take a descriptor.
_IN_OS = frozenset(
    {"open", "pipe", "pipe2", "dup", "dup2", "eventfd", "memfd_create", "timerfd_create"}
    | {"pidfd_open", "read", "readv", "pread", "write", "writev", "pwrite", "fdopen", "lseek"}
    | {"sendfile", "fstat", "ftruncate", "eventfd_read", "eventfd_write", "close"}
)
# Names that are about descriptors, whatever they are attributes of.
_ANYWHERE = frozenset(
    {"fileno", "mkstemp", "openpty", "fromfd", "recv_fds", "recv_handle", "fcntl", "ioctl"}
)
_KEYWORDS = frozenset({"fileno", "pass_fds", "dir_fd", "closefd"})
_STANDARD_STREAMS = ("stdin", "stdout", "stderr", "__stdin__", "__stdout__", "__stderr__")
_NUMBER_IN_TEXT = re.compile(r"(?:.*/fd/|fd://)?([0-9]{1,6})")  # "7", or "/proc/self/fd/7".
_LONGEST_TEXT, _MOST_PARTS, _SPARE_ITEMS = 64, 20_000, 64


class NumberSearch:
    """Gathers, as a snapshot is pickled, the objects in which bare numbers may lie."""

    def __init__(self, program: Program, classifier: Classifier) -> None:
        self._program = program
        self._classifier = classifier
        self._roots: list[object] = []

    def add_pickled(self, find: Callable[[list[type]], list[Any]], kinds: Iterable[type]) -> None:
        """Add the objects that `find` gives for those library classes that handle descriptors."""
        if handling := list(filter(_class_handles_descriptors, kinds)):
            self._roots += find(handling)

    def find(self, direct: list[object], patches: list[Patch], passed: Collection[int]) -> set[int]:
        """Return the open descriptors, apart from those `passed` already, that are to travel."""
        for patch in patches:
            if _module_handles_descriptors(patch.module):
                self._roots += (change.edit.assigned for change in patch.changes)
        code = list(self._program.found_in_code(_if_handles_descriptors))
        targets = (value.__code__ for value in direct if type(value) is FunctionType)
        if code or any(map(_handles_descriptors, targets)):
            self._roots += (*direct, *self._program_data(code))
            self._roots += (change.edit.assigned for patch in patches for change in patch.changes)
        if not self._roots:
            return set()
        candidates = descriptor_table.open_files().keys() - passed
        found = candidates.intersection(self._numbers(len(candidates)) if candidates else ())
        return set(filter(_survives_fork, found))

    def _program_data(self, code: list[CodeType]) -> Iterator[object]:
        for frame in self._program.frames():  # A task may later be sent one of `main`'s locals.
            if frame.f_code.co_name != "<module>":
                yield from list(frame.f_locals.values())
        for namespace in self._program.globals.values():
            yield from (value for name, value in namespace.items() if not name.startswith("__"))
        for name, text in os.environ.items():  # A shell's `SHLVL=3` is no descriptor.
            if name in self._program.strings or not text.isdigit():
                yield text
        for member in (member for outer in code for member in bytecode.family(outer)):
            if _handles_descriptors_itself(member):
                yield from bytecode.integers(member)  # As in `os.write(9, data)`.

    def _numbers(self, most_items: int) -> Iterator[int]:
        """Yield each number near the roots. A longer list than `most_items` is not descriptors."""

        def edges(obj: object, _budget: int) -> Iterable[graph.Edge]:
            return graph.edges(obj, most_items + _SPARE_ITEMS)

        def stop(obj: object) -> bool:  # The user's classes have attributes, and others' are names.
            if issubclass(type(obj), type):
                return False
            return _is_multiprocessings(type(obj)) or self._classifier.is_boundary(obj)

        roots = graph.unnamed(*self._roots)
        for _, (form, key), part in graph.walk(roots, edges, stop, len(self._roots) + _MOST_PARTS):
            if form == graph.KEY and type(key) is int:
                yield key
            if type(part) is int:
                yield part
            elif type(part) is str and len(part) <= _LONGEST_TEXT:
                if match := _NUMBER_IN_TEXT.fullmatch(part):
                    yield int(match[1])
            elif type(part) is io.FileIO and os.name == "posix":  # For a later `part.fileno()`.
                yield part.fileno() if files.is_regular(files.raw_file(part)) else -1


@functools.lru_cache(maxsize=16_384)
def _handles_descriptors(code: CodeType) -> bool:
    return any(map(_handles_descriptors_itself, bytecode.family(code)))


def _if_handles_descriptors(code: CodeType) -> list[CodeType]:
    return [code] if _handles_descriptors(code) else []


def _handles_descriptors_itself(code: CodeType) -> bool:
    """As `_handles_descriptors`, but without the functions that are nested in `code`."""
    keyword_names = (item for item in code.co_consts if type(item) is tuple)
    if any(type(k) is str and k in _KEYWORDS for names in keyword_names for k in names):
        return True
    may_use_os = "os" in code.co_names or "_os" in code.co_names or "os" in code.co_varnames
    if _ANYWHERE.isdisjoint(code.co_names) and (not may_use_os or _IN_OS.isdisjoint(code.co_names)):
        return False
    return any(
        (name in _IN_OS and owner in ("os", "_os"))
        or (name in _ANYWHERE and owner not in _STANDARD_STREAMS)
        for owner, name in bytecode.lookups(code)
    )


def _is_multiprocessings(cls: type) -> bool:
    """Whether a class is a queue or the like. Such objects pass their descriptors themselves."""
    return mp.is_stock_or_ours(layout.module_name_of(cls))


def _class_handles_descriptors(cls: type) -> bool:
    if layout.is_native(cls) or recipes.find_for_class(recipes.REDUCERS, cls) is not None:
        return False
    bases = (base for base in layout.class_field(cls, "__mro__") if not is_user_class(base))
    namespaces = (layout.class_dict(base) for base in bases if not _is_multiprocessings(base))
    return any(_handles_descriptors(f.__code__) for n in namespaces for f in functions_in(n))


def attributes_handled_by(cls: type) -> set[str]:
    """For `check`: return the attributes that are assigned where a class handles descriptors."""
    bases = () if _is_multiprocessings(cls) else layout.class_field(cls, "__mro__")
    namespaces = (layout.class_dict(base) for base in bases if not _is_multiprocessings(base))
    codes = (function.__code__ for names in namespaces for function in functions_in(names))
    return set().union(*map(bytecode.assigned_attributes, filter(_handles_descriptors, codes)))


@functools.cache
def _module_handles_descriptors(name: str) -> bool:
    functions = functions_in(layout.namespace_of(sys.modules.get(name)))
    return any(_handles_descriptors(function.__code__) for function in functions)


def _survives_fork(number: int) -> bool:
    """No child can have a kqueue. macOS shows one as a pipe that has no permissions."""
    try:
        return sys.platform != "darwin" or os.fstat(number).st_mode != stat.S_IFIFO
    except OSError:
        return False
