"""Names an object of a library's, so that a worker can find its own counterpart."""

from __future__ import annotations

import importlib
import itertools
import operator
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from .. import _state
from .._compat import layout
from .._compat.layout import SCALARS, is_address, namespace_of
from .._inspect import ownership
from .._inspect.names import full_name
from . import baseline, import_replay, storage
from .baseline import Entry

Step = tuple[str, Any]  # The name of a `Storage`, and a key or a place in it.
Path = tuple[Any, ...]  # A module's name, then steps from its globals.

# What these hold depends on how the program was started, or on what it is doing just now.
_VOLATILE = {
    "builtins": {"_"},
    "sys": {"stdin", "stdout", "stderr", "last_exc", "last_value", "last_traceback"},
}
_NO_KEY = object()


def links_to(obj: object) -> list[tuple[Entry, Any]]:
    """Return the entries that lead from a module to a recorded object, each with its key."""
    links = []
    while (entry := baseline.holder_of(obj)) is not None:
        links.append((entry, _key_in(entry, obj)))
        obj = entry.obj
    return links[::-1]


def _key_in(entry: Entry, obj: object) -> Any:
    keys, values = entry.recorded
    found = map(operator.is_, values, itertools.repeat(obj))
    volatile = _VOLATILE.get(baseline.module_names.get(id(entry.obj), ""), ())
    for key in itertools.compress(keys or itertools.count(), found):
        if entry.storage.rank != storage.NO_STEP and not (volatile and key in volatile):
            return key
    return baseline.former_keys.get(id(obj), _NO_KEY)


def module_of(obj: object, links: list[tuple[Entry, Any]]) -> str | None:
    """Return the module at which an object's links begin."""
    return baseline.module_names.get(id(links[0][0].obj if links else obj))


def path_of(obj: object) -> Path | None:
    """Return where a fresh import keeps its counterpart of an object, or None."""
    links = links_to(obj)
    module = module_of(obj, links)
    if any(id(one) in baseline.former_keys for one in (obj, *(entry.obj for entry, _ in links))):
        return None
    if module is None or not all(_means_the_same(key, obj) for _, key in links):
        return None
    return (module, *((entry.storage.name, key) for entry, key in links))


def _means_the_same(key: Any, target: object) -> bool:
    """Whether a copy of a key finds the same entry in a worker."""
    kind = type(key)
    if id(kind) in SCALARS:
        return not is_address(key)
    if kind is tuple or kind is frozenset:
        return all(_means_the_same(part, target) for part in key)
    if issubclass(kind, weakref.ref):
        return key() is not None and _means_the_same(key(), target)
    if key is _NO_KEY or key is target or id(key) not in baseline.holders:
        return False
    links = links_to(key)
    is_named = ownership.is_definition(key) or baseline.is_value_type(kind)
    return is_named or all(type(step) in (str, int) for _, step in links)


def follow(path: Path) -> Any:
    """Return the object at a path, importing its module. A path with no steps gives the globals."""
    try:
        return _follow(path)
    except (LookupError, AttributeError):
        if not import_replay.import_postponed():  # One of those imports may have put it there.
            raise
    return _follow(path)


def _follow(path: Path) -> Any:
    name, *steps = path
    module = sys.modules.get(name) or importlib.import_module(name)
    found: Any = namespace_of(module)
    for place, (how, key) in enumerate(steps):
        found = storage.BY_ITS_NAME[how].get(found, key)
        if found is storage.Empty and place == 0:
            found = getattr(module, key)  # The module makes it on first use.
        elif found is storage.Empty:
            raise LookupError(f"a fresh import has no {format_path(path[: place + 2])}")
    return found


def format_path(path: Path) -> str:
    """Return a path as the user would write it."""
    return "".join(spellings(path))


def spellings(path: Path) -> Iterator[str]:
    """Yield the module's name, and each step as it is written."""
    yield path[0]
    for how, key in path[1:]:
        form = storage.BY_ITS_NAME[how].form
        yield form.format(key) if id(type(key)) in SCALARS else "[...]"


# SECTION: The paths in libraries whose changes stay behind without a warning.
#
# An adapter denies what belongs to one process, what it carries itself, and caches that a worker
# fills again with equal values.


denied: dict[str, str] = _state.own({})  # By path.


def deny(reason: str, module: str, *names: str) -> None:
    """Deny some names in a module, and all that only they hold. With no names, deny the module.

    A name is a global, or `Class.attribute`, which also covers the class's instances.
    `Class.*` covers all that they hold. The module
    "*" stands for an attribute of any object.
    """
    denied.update(dict.fromkeys([f"{module}.{name}" for name in names] or [module], reason))


def covering_names(module: str, links: list[tuple[Entry, Any]]) -> Iterator[str]:
    """Yield each path that covers the end of some links, as `deny` and `exclude` are given it."""
    yield from itertools.accumulate(module.split("."), "{}.{}".format)
    if module.startswith("_cython_"):  # There is one for each version of Cython.
        yield "_cython"
    path = (module, *((entry.storage.name, key) for entry, key in links))
    yield from itertools.islice(itertools.accumulate(spellings(path)), 1, None)
    for entry, key in links:
        if type(key) is str and entry.storage.form == ".{}":
            yield f"*.{key}"
            if entry.storage is not storage.GLOBALS:
                cls = entry.obj if entry.storage is storage.CLASS else type(entry.obj)
                yield from (f"{full_name(b)}.{key}" for b in layout.class_field(cls, "__mro__"))
        if entry.storage not in (storage.GLOBALS, storage.CLASS):
            yield from (f"{full_name(b)}.*" for b in layout.class_field(type(entry.obj), "__mro__"))
