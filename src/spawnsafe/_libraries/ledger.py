"""Remembers what each library held when its import ended."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import itertools
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from importlib.machinery import ModuleSpec

from .._cpython import collector, versions
from .._ownership import is_library_file, is_user_module, namespace_of
from .frameworks import FRAMEWORKS
from .places import Place, discover
from .sieve import Sieve

places: list[Place] = []

_sized: list[Sized] = []  # For each place.
_sieve = Sieve()
_modules: set[str] = set()
_seen: set[int] = set()
_lock = _thread.RLock()
_importing: set[int] = set()


def catch_up(*, exact: bool = False, until: str | None = None) -> None:
    """Record the library modules that are new. `exact` says that no user code has seen them."""
    with _lock, collector.paused():
        modules = sys.modules.copy()
        for name in itertools.filterfalse(_modules.__contains__, modules):
            if name == until:
                break
            module = modules[name]
            if id(module) in _seen or type(name) is not str:
                continue
            namespace = namespace_of(module)
            unfinished = getattr(namespace.get("__spec__"), "_initializing", False)
            if not namespace or unfinished:
                continue
            _modules.add(name)
            if not is_user_module(name) and name.partition(".")[0] != "spawnsafe":
                _seen.add(id(module))
                places.extend(discover(name, module, _seen, exact))


def changed(*, or_seen_late: bool = False) -> list[Place]:
    """Return the places whose contents differ from the record."""
    versions.are_kept()  # It imports, which under the lock could deadlock with another thread.
    with _lock:
        suspects = _sieve.suspects(places)
        found = [p for p in suspects if (or_seen_late and not p.exact) or not p.is_unchanged()]
        _sieve.still_suspect(found)
    return found


def has_recorded(module: str) -> bool:
    """Whether a module's contents are in the ledger."""
    return id(sys.modules.get(module)) in _seen


@contextlib.contextmanager
def _outermost_import(name: str) -> Iterator[None]:
    """Record what an import brings, and what it adds to other libraries: a worker's will too."""
    # Finding what an import replaces is slow. But as a change, it would need that framework.
    earlier = set(map(id, changed())) if name in FRAMEWORKS else None
    thread = _thread.get_ident()
    _importing.add(thread)
    with _lock:
        sizes = _sizes()
    try:
        yield
    finally:
        _importing.discard(thread)
        with _lock:
            grown = map(operator.gt, map(len, _sized), sizes)
            for at in list(itertools.compress(itertools.count(), grown)):
                _absorb(places[at], sizes[at])
            if earlier is not None:
                _absorb_replacements(place for place in changed() if id(place) not in earlier)
            catch_up(exact=True)


def observe_import(spec: ModuleSpec) -> contextlib.AbstractContextManager[object]:
    """Return the context in which to load a module."""
    if _thread.get_ident() in _importing or not is_of_library(spec):
        return contextlib.nullcontext()
    return _outermost_import(spec.name)


def is_of_library(spec: ModuleSpec) -> bool:
    """Whether an import is one to record."""
    if spec.origin is None or spec.name.startswith("spawnsafe."):
        return False
    return is_library_file(spec.name, spec.origin)


def join_import(name: str) -> Callable[[], None]:
    """Begin the record while a library is being imported. Returns what to call when that ends."""
    catch_up(until=name)  # What it has brought so far comes after it in `sys.modules`.
    stack = contextlib.ExitStack()
    stack.enter_context(_outermost_import(name))
    return stack.close


def _sizes() -> list[int]:
    _sized.extend(place.sized() for place in places[len(_sized) :])
    return list(map(len, _sized))


def _absorb(place: Place, size_before: int) -> None:
    keys, values = place.contents()
    if place.is_mapping:
        place.keys += keys[size_before:]
        place.values += values[size_before:]
    elif size_before == len(place.values):
        place.values = values


def _absorb_replacements(altered: Iterable[Place]) -> None:
    for place in altered:
        keys, values = place.contents()
        if place.is_mapping and len(keys) == len(place.keys):
            place.keys, place.values = keys, values


def _renew_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it does not exist."""
    global _lock
    _lock = _thread.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


@atexit.register
def _release() -> None:
    """Modules that are still referred to at exit are torn down differently, as destructors see."""
    global _sieve
    places.clear()
    _sized.clear()
    _sieve = Sieve()
