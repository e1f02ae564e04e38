"""Knows which of the user's globals and classes all of this process's peers already have.

The *peers* are the processes that may receive a message: the parent and the running children. Each
start records what its child gets, and `message_pickler` asks. It is not told which peer will read a
message, so it sends by value the code that any of them may lack. For example, a function that is
defined after a pool has started goes by value for as long as that pool runs.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from types import CodeType

from .. import _state
from .._compat import mp
from .._compat.layout import namespace_of
from .._compat.records import NamedTuple
from .._inspect.ownership import MAIN_NAMES, is_user_module


class _PeerNames(NamedTuple):
    names: Mapping[str, Collection[str]]  # By module.
    classes: Mapping[int, type]  # By id. They are kept alive, as a message may name them.


_RESET = (_state.AT_SNAPSHOT_END, _state.AT_EXIT)
# What this process had when it started as a worker, and so what its parent has.
_inherited: _state.Value[_PeerNames | None] = _state.Value(None, *_RESET)
_common: _state.Value[_PeerNames | None] = _state.Value(None, *_RESET)  # What all peers have.
_newest = _state.Value(_PeerNames({}, {}), *_RESET)  # What the child that started last has.
_pid = _state.Value(os.getpid())
_importable: dict[str, bool] = _state.container({})  # For modules that are not in `_common`.
# A cache: the (module, name) pairs for which `has_name` has been true since the last start.
settled: set[tuple[str, str]] = _state.container(set())
# Maps each framework that a child imports late, and each global that needs such a framework, to all
# the frameworks that the child imports late.
_deferred: dict[str, frozenset[str]] = _state.container({})
# The late frameworks that a message turned out to need. Later children import these from the start.
frameworks_needed: set[str] = _state.container(set())
# The names of the globals that have been sent to a peer, as a task or its target is.
sent: set[str] = _state.container(set())


def nothing_deferred(_code: CodeType | None) -> None:
    """Do nothing, as this process has all of its snapshot."""


# Loads the part of this worker's snapshot that awaits a late import, unless the code that is passed
# needs none of that part. None means "load it in any case". `_snapshot.restore` sets this.
load_deferred: _state.Value[Callable[[CodeType | None], None]]
load_deferred = _state.Value(nothing_deferred, *_RESET)


def note_deferral(frameworks: frozenset[str], names: frozenset[str]) -> None:
    """Record the frameworks that a starting child imports late, and the globals that need them."""
    _deferred.update(dict.fromkeys(frameworks | names, frameworks))


def note_use(module: str, name: str) -> None:
    """Record that a message needs a module's global."""
    sent.add(name)
    if _deferred:
        key = name if is_user_module(module) else module.partition(".")[0]
        frameworks_needed.update(_deferred.get(key, ()))


def note_start(names: Mapping[str, Collection[str]], classes: Iterable[type]) -> None:
    """Record what a child that is starting now will have."""
    if _pid.value != os.getpid():  # This process was forked.
        _inherited.value, _pid.value = _common.value, os.getpid()
    new = _newest.value = _PeerNames(names, {id(cls): cls for cls in classes})
    old = _common.value if mp.has_children() else _inherited.value
    if old is not None:
        common = {m: set(had).intersection(names[m]) for m, had in old.names.items() if m in names}
        new = _PeerNames(common, {k: cls for k, cls in old.classes.items() if k in new.classes})
    _common.value = new
    _importable.clear()
    settled.clear()


def note_inheritance(names: Mapping[str, Collection[str]], classes: Iterable[type]) -> None:
    """Record what this worker was started with."""
    _common.value = _inherited.value = _PeerNames(names, {id(cls): cls for cls in classes})
    settled.clear()


def has_name(module: str, name: str) -> bool:
    """Whether all peers have a module's global, or will once they import the module."""
    if _common.value is None:
        return True
    names = _common.value.names.get("__main__" if module in MAIN_NAMES else module)
    if names is not None:
        return name in names
    if module not in _importable:
        _importable[module] = not is_user_module(module) or is_importable(module)
    return _importable[module]


def has_class(cls: type) -> bool:
    """Whether all peers have a class, and so can find it by its `definitions.token_of`."""
    return _common.value is not None and id(cls) in _common.value.classes


def newest_has_name(module: str, name: str) -> bool:
    """Whether the child that started last, at least, has a module's global."""
    return name in _newest.value.names.get("__main__" if module in MAIN_NAMES else module, ())


def newest_has_class(cls: type) -> bool:
    """Whether the child that started last, at least, knows a class by its token."""
    return id(cls) in _newest.value.classes


def is_importable(module: str) -> bool:
    """Whether importing this name would load the file that the module came from."""
    top = module.partition(".")[0]
    loaded = namespace_of(sys.modules.get(top)).get("__spec__")
    if loaded is None:
        return False
    for finder in sys.meta_path:
        spec = finder.find_spec(top, None) if hasattr(finder, "find_spec") else None
        if spec is not None:
            return os.path.abspath(spec.origin or "") == os.path.abspath(loaded.origin or "")
    return False
