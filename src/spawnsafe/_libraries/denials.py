"""The paths in libraries whose changes stay behind without a warning.

An adapter denies what belongs to one process, what it carries itself, and caches that a worker
fills again with equal values.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from .._cpython import layout
from . import paths, storage
from .baseline import Entry
from .classification import full_name

reasons: dict[str, str] = {}  # By path.


def deny(reason: str, module: str, *names: str) -> None:
    """Deny some names in a module, and all that only they hold. With no names, deny the module.

    A name is a global, or `Class.attribute`, which also covers the class's instances.
    `Class.*` covers all that they hold. The module
    "*" stands for an attribute of any object.
    """
    reasons.update(dict.fromkeys([f"{module}.{name}" for name in names] or [module], reason))


def names_of(module: str, links: list[tuple[Entry, Any]]) -> Iterator[str]:
    """Yield each path that covers the end of some links, as `deny` and `exclude` are given it."""
    yield from itertools.accumulate(module.split("."), "{}.{}".format)
    if module.startswith("_cython_"):  # There is one for each version of Cython.
        yield "_cython"
    path = (module, *((entry.storage.name, key) for entry, key in links))
    yield from itertools.islice(itertools.accumulate(paths.spellings(path)), 1, None)
    for entry, key in links:
        if type(key) is str and entry.storage.form == ".{}":
            yield f"*.{key}"
            if entry.storage is not storage.GLOBALS:
                cls = entry.obj if entry.storage is storage.CLASS else type(entry.obj)
                yield from (f"{full_name(b)}.{key}" for b in layout.class_field(cls, "__mro__"))
        if entry.storage not in (storage.GLOBALS, storage.CLASS):
            yield from (f"{full_name(b)}.*" for b in layout.class_field(type(entry.obj), "__mro__"))
