"""Knows which of the user's names and classes every process that we may talk to already has.

A pickler is not told where its message goes. So this keeps what is common to the parent and all
running children, and whatever lies beyond it is sent by value.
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


_inherited: _state.Value[_PeerNames | None] = _state.Value(
    None, _state.AT_SNAPSHOT_END, _state.AT_EXIT
)  # What this process had when it started as a worker.
_current: _state.Value[_PeerNames | None] = _state.Value(
    None, _state.AT_SNAPSHOT_END, _state.AT_EXIT
)
_newest = _state.Value(
    _PeerNames({}, {}), _state.AT_SNAPSHOT_END, _state.AT_EXIT
)  # What the child that started last has.
_owner = _state.Value(os.getpid())
_complete: dict[str, bool] = _state.own(
    {}
)  # Whether a module outside the horizon can simply be imported.
settled: set[tuple[str, str]] = _state.own(set())  # Globals that the others are known to have.
# The frameworks that children have gone without, and the globals that depend on them.
_deferred: dict[str, frozenset[str]] = _state.own({})
# Those that a message has then needed. Later children get them from the start.
asked_for: set[str] = _state.own(set())


def nothing_deferred(_code: CodeType | None) -> None:
    """Do nothing, as this process has all of its snapshot."""


# Loads the deferred part of this worker's snapshot, unless it is given code that needs none of it.
load_deferred: _state.Value[Callable[[CodeType | None], None]] = _state.Value(
    nothing_deferred, _state.AT_SNAPSHOT_END, _state.AT_EXIT
)


def note_deferral(frameworks: frozenset[str], names: frozenset[str]) -> None:
    """Record what a child that is starting now goes without."""
    _deferred.update(dict.fromkeys(frameworks | names, frameworks))


def note_use(module: str, name: str) -> None:
    """Record that a message needs a module's global."""
    if _deferred:
        word = name if is_user_module(module) else module.partition(".")[0]
        asked_for.update(_deferred.get(word, ()))


def note_start(names: Mapping[str, Collection[str]], classes: Iterable[type]) -> None:
    """Record what a child that is starting now will have."""
    if _owner.value != os.getpid():  # This process was forked.
        _inherited.value, _owner.value = _current.value, os.getpid()
    new = _newest.value = _PeerNames(names, {id(cls): cls for cls in classes})
    old = _current.value if mp.has_children() else _inherited.value
    if old is not None:
        common = {m: set(had).intersection(names[m]) for m, had in old.names.items() if m in names}
        new = _PeerNames(common, {k: cls for k, cls in old.classes.items() if k in new.classes})
    _current.value = new
    _complete.clear()
    settled.clear()


def note_inheritance(names: Mapping[str, Collection[str]], classes: Iterable[type]) -> None:
    """Record what this worker was started with."""
    _current.value = _inherited.value = _PeerNames(names, {id(cls): cls for cls in classes})
    settled.clear()


def has_name(module: str, name: str) -> bool:
    """Whether the others have a module's global, or will once they import the module."""
    if _current.value is None:
        return True
    names = _current.value.names.get("__main__" if module in MAIN_NAMES else module)
    if names is not None:
        return name in names
    if module not in _complete:
        _complete[module] = not is_user_module(module) or is_importable(module)
    return _complete[module]


def has_class(cls: type) -> bool:
    """Whether the others know a class by its token."""
    return _current.value is not None and id(cls) in _current.value.classes


def newest_has_name(module: str, name: str) -> bool:
    """Whether the child that started last, at least, has a module's global."""
    return name in _newest.value.names.get("__main__" if module in MAIN_NAMES else module, ())


def newest_has_class(cls: type) -> bool:
    """Whether the child that started last, at least, knows a class by its token."""
    return id(cls) in _newest.value.classes


def is_importable(module: str) -> bool:
    """Whether importing this name would load the file that the module came from."""
    top = module.partition(".")[0]
    namespace = namespace_of(sys.modules.get(top))
    if namespace.get("__spec__") is None:
        return False
    for finder in sys.meta_path:
        spec = finder.find_spec(top, None) if hasattr(finder, "find_spec") else None
        if spec is not None:
            return os.path.abspath(spec.origin or "") == os.path.abspath(
                namespace["__spec__"].origin or ""
            )
    return False
