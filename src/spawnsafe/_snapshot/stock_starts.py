"""Tells the horizon what a worker has when it starts by real fork, or by stock spawn."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from typing import Any

from .._cpython import layout
from .._ownership import module_name_of, namespace_of, user_modules
from .._pickling import classes, horizon
from .source import source_of


def note_fork() -> None:
    """A forked child has every name, and every class: give those their tokens first."""
    horizon.load_deferred(None)
    modules = user_modules()
    inherited = [
        cls
        for cls in _all_classes()
        if module_name_of(cls) in modules or "<" in layout.class_field(cls, "__qualname__")
    ]
    for cls in inherited:
        classes.token_of(cls)
    horizon.note_start({name: set(namespace_of(m)) for name, m in modules.items()}, inherited)


def _all_classes() -> Iterator[type]:
    pending: list[type] = [object]
    seen = set()
    for cls in pending:
        for subclass in layout.subclasses(cls):
            if id(subclass) not in seen:
                seen.add(id(subclass))
                pending.append(subclass)
                yield subclass


def note_fresh_import(preparation: dict[str, Any]) -> None:
    """A spawned child has what importing gives it. Spare it a main that is not there."""
    if not os.path.exists(preparation.get("init_main_from_path", os.curdir)):
        del preparation["init_main_from_path"]
    by_name = preparation.get("init_main_from_name", "__main__").rpartition(".")[2] != "__main__"
    by_path = os.path.basename(preparation.get("init_main_from_path", "ipython")) != "ipython"
    names: dict[str, Collection[str]] = {}
    for name, module in user_modules().items():
        namespace = namespace_of(module)
        if name == "__main__" and (by_name or by_path):
            names[name] = set(namespace) - source_of(namespace).bound_under_guard_only
        else:
            names[name] = (
                set(namespace) if name != "__main__" and horizon.is_importable(name) else ()
            )
    horizon.note_start(names, ())
