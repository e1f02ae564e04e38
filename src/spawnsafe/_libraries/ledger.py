"""Remembers what each library held when its import ended."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec

from .._ownership import is_library_file, is_user_module, namespace_of
from .places import Place, base_of, discover

places: list[Place] = []

_modules: set[str] = set()
_seen: set[int] = set()
_lock = _thread.RLock()
_importing: set[int] = set()


def catch_up(*, exact: bool = False) -> None:
    """Record the library modules that are new. `exact` says that no user code has seen them."""
    with _lock:
        for name, module in sys.modules.copy().items():
            if name in _modules or id(module) in _seen or type(name) is not str:
                continue
            namespace = namespace_of(module)
            unfinished = getattr(namespace.get("__spec__"), "_initializing", False)
            if not namespace or unfinished:
                continue
            _modules.add(name)
            if not is_user_module(name) and name.partition(".")[0] != "spawnsafe":
                _seen.add(id(module))
                places.extend(discover(name, module, _seen, exact))


def has_recorded(module: str) -> bool:
    """Whether a module's contents are in the ledger."""
    return id(sys.modules.get(module)) in _seen


@contextlib.contextmanager
def _outermost_import() -> Iterator[None]:
    """Record what an import brings, and what it adds to other libraries: a worker's will too."""
    thread = _thread.get_ident()
    _importing.add(thread)
    sizes = _sizes()
    try:
        yield
    finally:
        _importing.discard(thread)
        with _lock:
            for place, before, after in zip(places, sizes, _sizes(), strict=False):
                if after > before:
                    _absorb(place, before)
            catch_up(exact=True)


def observe_import(spec: ModuleSpec) -> contextlib.AbstractContextManager[object]:
    """Return the context in which to load a module."""
    if _thread.get_ident() in _importing or spec.origin is None:
        return contextlib.nullcontext()
    if not is_library_file(spec.name, spec.origin):
        return contextlib.nullcontext()
    return _outermost_import()


def _sizes() -> list[int]:
    return [
        len(live) if type(live := place.live) is dict else base_of(live).__len__(live)
        for place in places
    ]


def _absorb(place: Place, size_before: int) -> None:
    keys, values = place.contents()
    if place.is_mapping:
        place.keys += keys[size_before:]
        place.values += values[size_before:]
    elif size_before == len(place.values):
        place.values = values


def _renew_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it does not exist."""
    global _lock
    _lock = _thread.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)
# Modules that are still referred to at exit are torn down differently, which destructors notice.
atexit.register(places.clear)
