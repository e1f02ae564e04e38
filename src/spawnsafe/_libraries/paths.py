"""Names a library's object by a path from a module, so that a worker can find its counterpart.

The path `("lib", ("globals", "options"), ("dict", "dirs"))` is written `lib.options['dirs']`. The
parent makes it with `path_of`, and a worker calls `follow`. An adapter calls `deny` for a path
whose changes are not to be carried. No path here is a file's.
"""

from __future__ import annotations

import importlib
import itertools
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import _state
from .._compat import layout, memory_maps
from .._inspect import ownership
from .._inspect.names import full_name
from . import baseline, import_replay, storage

Path = tuple[Any, ...]  # A module's name, then steps: each is a storage's name, and a key or index.
Links = list[tuple[baseline.Entry, Any]]  # The same steps, each with its entry in the baseline.

# No path leads through these globals, which depend on how the process began or on what it is doing.
_VOLATILE = {
    "builtins": {"_"},
    "sys": {"stdin", "stdout", "stderr", "last_exc", "last_value", "last_traceback"},
}
_NO_KEY = object()

denied: dict[str, str] = _state.container({})  # The reason, by written path.
# By package: a test for items that it adds to its own lists on demand, as a worker will too.
denied_items: dict[str, Callable[[Any], bool]] = _state.container({})
# Modules that put wrappers around libraries' functions on demand, as they will in a worker too.
denied_wrappers: set[str] = _state.container(set())


def links_to(obj: object) -> Links:
    """Return the entries that lead from a module to a recorded object, each with its key."""
    links = []
    while (entry := baseline.holder_of(obj)) is not None:
        links.append((entry, _key_in(entry, obj)))
        obj = entry.obj
    return links[::-1]


def _key_in(entry: baseline.Entry, obj: object) -> Any:
    keys, values = entry.recorded
    matches = map(operator.is_, values, itertools.repeat(obj))
    volatile = _VOLATILE.get(baseline.module_names.get(id(entry.obj), ""), ())
    for key in itertools.compress(keys or itertools.count(), matches):
        if entry.storage.rank != storage.NO_STEP and not (volatile and key in volatile):
            return key
    return baseline.former_keys.get(id(obj), _NO_KEY)


def module_of(obj: object, links: Links) -> str | None:
    """Return the module at which an object's links begin."""
    return baseline.module_names.get(id(links[0][0].obj if links else obj))


def path_along(module: str, links: Links) -> Path:
    return (module, *((entry.storage.name, key) for entry, key in links))


def path_of(obj: object) -> Path | None:
    """Return where a fresh import keeps its counterpart of an object, or None."""
    links = links_to(obj)
    module = module_of(obj, links)
    if any(id(part) in baseline.former_keys for part in (obj, *(entry.obj for entry, _ in links))):
        return None
    links = [(entry, _MainThread if _is_main_thread(key) else key) for entry, key in links]
    if module is None or not all(_is_portable_key(key, obj) for _, key in links):
        return None
    return path_along(module, links)


class _MainThread:
    """Stands in a path for the main thread's ident, under which an import has stored something."""


def _is_main_thread(key: object) -> bool:
    return (
        type(key) is int and key == threading.main_thread().ident and key >= layout.LOWEST_ADDRESS
    )


def _is_portable_key(key: Any, target: object) -> bool:
    """Whether a key on the path to `target`, once pickled, finds the same item in a worker."""
    kind = type(key)
    if key is _MainThread:
        return True
    if id(kind) in layout.SCALARS:
        return not memory_maps.may_be_id(key)
    if kind is tuple or kind is frozenset:
        return all(_is_portable_key(part, target) for part in key)
    if issubclass(kind, weakref.ref):
        return key() is not None and _is_portable_key(key(), target)
    if key is _NO_KEY or key is target or id(key) not in baseline.holders:
        return False
    if ownership.is_definition(key) or baseline.is_value_type(kind):
        return True
    return all(type(step) in (str, int) for _, step in links_to(key))  # The key has a path itself.


def follow(path: Path) -> Any:
    """Return the object at a path, importing its module. A path with no steps gives the globals."""
    try:
        return _follow(path)
    except (LookupError, AttributeError):
        import_late, import_replay.import_late.value = import_replay.import_late.value, None
        if import_late is None:
            raise
        import_late()  # One of the deferred imports may be what puts the object there.
    return _follow(path)


def _follow(path: Path) -> Any:
    name, *steps = path
    module = sys.modules.get(name) or importlib.import_module(name)
    obj: Any = layout.namespace_of(module)
    for depth, (storage_name, key) in enumerate(steps):
        here = threading.main_thread().ident if key is _MainThread else key
        obj = storage.REGISTRY[storage_name].get(obj, here)
        if obj is storage.Empty and depth == 0:
            obj = getattr(module, key)  # The module's `__getattr__` may make it on first use.
        elif obj is storage.Empty:
            raise LookupError(f"a fresh import has no {format_path(path[: depth + 2])}")
    return obj


def format_path(path: Path) -> str:
    """Return a path as the user would write it."""
    return "".join(_written_steps(path))


def _written_steps(path: Path) -> Iterator[str]:
    yield path[0]
    for storage_name, key in path[1:]:
        form = storage.REGISTRY[storage_name].form
        yield form.format(key) if id(type(key)) in layout.SCALARS else "[...]"


def deny(reason: str, module: str, *names: str) -> None:
    """Have changes to some names in a module, or to the whole module, stay behind with no warning.

    Use this for what belongs to one process, what an adapter carries itself, and caches that a
    worker refills with equal values. `reason` only documents the call. A name is a global,
    `Class.attribute` (on instances too), or `Class.*` (all that instances hold). With the module
    "*", it is an attribute of any object.
    """
    denied.update(dict.fromkeys([f"{module}.{name}" for name in names] or [module], reason))


def allow(module: str, *names: str) -> None:
    """Take some names out of a module that is denied as a whole."""
    denied.update(dict.fromkeys([f"{module}.{name}" for name in names], ""))


def is_denied(names: Sequence[str]) -> bool:
    """Whether `deny`, and not `allow`, has the last word on some `covering_names`."""
    return bool(next((denied[name] for name in reversed(names) if name in denied), None))


def covering_names(module: str, links: Links) -> Iterator[str]:
    """Yield each name by which `deny`, `keep` or `exclude` could cover the end of some links.

    For `a.b.config.level`: "a", "a.b", "a.b.config", "a.b.config.level", "*.level", "a.Config.*"...
    """
    yield from itertools.accumulate(module.split("."), "{}.{}".format)
    if module.startswith("_cython_"):  # Each version of Cython makes such a module.
        yield "_cython"
    prefixes = itertools.accumulate(_written_steps(path_along(module, links)))
    yield from itertools.islice(prefixes, 1, None)
    for entry, key in links:
        if type(key) is str and entry.storage.is_attribute:
            yield f"*.{key}"
            if entry.storage is not storage.GLOBALS:
                cls = entry.obj if entry.storage is storage.CLASS else type(entry.obj)
                yield from (f"{full_name(b)}.{key}" for b in layout.class_field(cls, "__mro__"))
        if entry.storage not in storage.NAMESPACES:
            yield from (f"{full_name(b)}.*" for b in layout.class_field(type(entry.obj), "__mro__"))
