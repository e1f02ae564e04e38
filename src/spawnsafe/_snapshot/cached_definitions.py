"""Loads, in a worker, the functions and classes that the parent's `definition_cache` has pickled.

A reusable DataLoader worker *keeps* them from one epoch to the next, with their modules, whose
globals it empties. It does so only while the parent sends the same pickle, and a `Fingerprint`
shows that nothing has changed them here. A fork server keeps them too, for its workers to inherit.
"""

from __future__ import annotations

import gc
import operator
import sys
import typing
from types import ModuleType
from typing import Any

from .. import _state
from .._compat.layout import namespace_of
from .._inspect.ownership import is_definition
from .._pickling import definitions, placeholder
from .._transport.payload_reader import load_alone
from .headers import DefinitionsHeader, memo_entries

may_keep = _state.Value(False)  # True in a reusable worker, and while a fork server loads.
_kept: _state.Value[_Kept | None] = _state.Value(None)


class _Kept:
    def __init__(self, token: bytes, modules: dict[str, Any], objects: list[Any]) -> None:
        from .._inspect.fingerprint import Fingerprint

        self.token, self.modules, self.objects = token, modules, objects
        namespaces = list(map(namespace_of, modules.values()))
        self.fingerprint = Fingerprint(objects, set(map(id, namespaces)))
        classes = (obj for obj in objects if issubclass(type(obj), type))
        self.class_tokens = [(cls, definitions.token_of(cls)) for cls in classes]
        # An instance counts as a reference to its class, and any function as one to its globals.
        self.counted = [*filter(is_definition, objects), *namespaces]
        self.counts: list[int] = []

    def count_references(self) -> list[int]:
        for clear in typing._cleanups:  # type: ignore[attr-defined]
            clear()  # The cache of `Optional[X]` and the like holds classes.
        return list(map(sys.getrefcount, self.counted))


def kept_modules(header: DefinitionsHeader | None) -> dict[str, Any]:
    """Return by name the emptied modules to use for a snapshot. Drop what it does not send."""
    if _kept.value is not None and (header is None or header.token != _kept.value.token):
        drop()
    return {} if _kept.value is None else _kept.value.modules


def load(header: DefinitionsHeader, pickled: memoryview, strings: list[object]) -> list[Any]:
    """Return the objects of the pickle. The user's modules must be in `sys.modules`."""
    if _kept.value is not None:
        for cls, token in _kept.value.class_tokens:
            definitions.assign_token(cls, token)
        return _kept.value.objects
    modules = {name: sys.modules[name] for name in header.modules}
    objects: list[Any] = load_alone(pickled, memo_entries(modules.values(), strings))
    if may_keep.value and not placeholder.failed:
        kept = _kept.value = _Kept(header.token, modules, objects)
        kept.counts = kept.count_references()
    return objects


def drop() -> None:
    """Free what is kept. Its classes would otherwise show in their bases' `__subclasses__()`."""
    if _kept.value is not None:
        _kept.value = None
        gc.collect()


def ids_to_keep() -> set[int]:
    """At an epoch's end, return the ids of the definitions that stay: all or none."""
    kept = _kept.value
    if kept is not None:
        is_plain = all(type(module) is ModuleType for module in kept.modules.values())
        if is_plain and kept.fingerprint.is_unchanged():
            return set(map(id, kept.counted))
    _kept.value = None
    return set()


def empty_kept_modules() -> None:
    for module in () if _kept.value is None else _kept.value.modules.values():
        namespace_of(module).clear()


def are_held_elsewhere() -> bool:
    """Whether, once the rest of the snapshot is freed, a library still holds what is kept."""
    kept = _kept.value
    return kept is not None and any(map(operator.gt, kept.count_references(), kept.counts))
