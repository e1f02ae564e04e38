"""Writes down, in the parent, all that can be reached from `sys.modules`."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Collection, Iterable
from typing import Any

from .._cpython import layout
from .._libraries import baseline
from .._libraries.classification import is_tools
from .._libraries.packages import is_process_local
from .._ownership import namespace_of
from . import contents

# An object's label and its parts. Each part is a label, a node's number, or None if not compared.
# The flag says that it is a library's, and as its import left it.
Node = tuple[str, dict[str, str | int | None], bool]
# Those that a worker is meant to have for itself.
_OWN_CLASSES = (
    *(
        "multiprocessing.",
        "multiprocess.",
        "threading.",
        "concurrent.futures.",
        "_frozen_importlib",
    ),
    *(
        "logging.Manager",
        "logging.PlaceHolder",
        "zipimport.",
        "typing.",
        "weakref.finalize",
        "ctypes.CDLL",
        "billiard.",
    ),
)


class Exemptions:
    """The paths that are declared to differ, by an adapter or by `exclude`."""

    def __init__(self, paths: Collection[str]) -> None:
        self._paths = paths
        self._objects = {id(found) for found in map(_at, paths) if not contents.is_scalar(found)}
        self._objects.update((id(sys.modules), id(sys.stdout), id(sys.stderr), id(sys.stdin)))
        self._objects.discard(id(()))
        self._last_words = {f".{path.rpartition('.')[2]}" for path in paths}

    def has_module(self, name: str) -> bool:
        words = name.split(".")
        prefixes = (".".join(words[:end]) for end in range(1, len(words) + 1))
        return is_process_local(name) or any(prefix in self._paths for prefix in prefixes)

    def has_step(self, owner: object, step: str) -> bool:
        """Whether an attribute is exempt, whatever its value."""
        if step not in self._last_words:
            return False
        if namespace_of(owner):
            names = [str(namespace_of(owner).get("__name__"))]
        else:
            cls: Any = owner if issubclass(type(owner), type) else type(owner)
            names = list(map(contents.name_of, layout.class_field(cls, "__mro__")))
        return any(f"{name}{step}" in self._paths for name in ("*", *names))

    def has_value(self, value: object) -> bool:
        if id(value) in self._objects or contents.name_of(type(value)).startswith(_OWN_CLASSES):
            return True
        if issubclass(type(value), type) and self.has_module(contents.name_of(value)):  # type: ignore[arg-type]
            return True
        classes = layout.class_field(type(value), "__mro__")
        return is_tools(value) or any(f"{contents.name_of(c)}.*" in self._paths for c in classes)


def _at(path: str) -> object:
    words = path.split(".")
    for end in range(len(words) - 1, 0, -1):
        module: object = sys.modules.get(".".join(words[:end]))
        if module is not None:
            return functools.reduce(_attribute, words[end:], module)
    return None


def _attribute(owner: object, name: str) -> object:
    with contextlib.suppress(TypeError):
        return vars(owner).get(name)
    return None


def take(
    extra: Iterable[tuple[str, object]], exemptions: Exemptions
) -> tuple[dict[str, int], list[Node]]:
    """Return the nodes, and by name the numbers of those of the modules and some other roots."""
    modules: dict[str, object] = {
        name: module
        for name, module in sys.modules.copy().items()
        if namespace_of(module).get("__name__") == name and not exemptions.has_module(name)
    }
    modules = {**dict.fromkeys(["__main__"]), **dict(sorted(modules.items(), key=_depth))}
    roots = [*modules.items(), *extra]
    objects = [obj for _, obj in roots]
    numbers = {id(obj): at for at, obj in enumerate(objects)}
    changed = {id(entry.obj) for entry in baseline.suspects()}
    nodes: list[Node] = []
    for at, obj in enumerate(objects):
        held: dict[str, str | int | None] = {}
        for step, part in contents.globals_of(obj) if at < len(modules) else contents.parts(obj):
            if exemptions.has_step(obj, step):
                held[step] = None
            elif contents.is_scalar(part) or namespace_of(part):
                held[step] = contents.label(part)
            elif id(part) in numbers:
                held[step] = numbers[id(part)]
            elif exemptions.has_value(part):
                held[step] = None
            else:
                held[step] = numbers[id(part)] = len(objects)
                objects.append(part)
        key = id(namespace_of(obj)) if at < len(modules) else id(obj)
        nodes.append((contents.label(obj), held, key in baseline.holders and key not in changed))
    return {name: at for at, (name, _) in enumerate(roots)}, nodes


def _depth(entry: tuple[str, object]) -> int:
    return entry[0].count(".")
