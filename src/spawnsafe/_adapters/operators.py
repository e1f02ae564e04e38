"""torch's operators: the program's own are defined again, and all are found by their names."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .. import _lifetime
from .._libraries.torch_operators import RecordedLibrary, living
from .._pickling.recipes import Call, Recipe, attempt, attempt_step, reducer
from . import register

_WHAT = "a library of torch operators"


@reducer(RecordedLibrary)
def _reduce_library(library: RecordedLibrary, _cargo: object) -> Recipe:
    """The definitions come first, since a kernel may hold its own operator."""
    definitions = [call for call in library.calls if call[0] == "define"]
    others = [call for call in library.calls if call[0] != "define"]
    making = (_WHAT, _make_library, (library.arguments, definitions))
    return Recipe(attempt, making, [Call(attempt_step, _WHAT, _repeat, library, others)], False)


def _make_library(arguments: tuple[Any, ...], definitions: list[Any]) -> RecordedLibrary:
    library = RecordedLibrary(*arguments)
    _repeat(library, definitions)
    return library


def _repeat(library: RecordedLibrary, calls: list[Any]) -> None:
    for name, args, kwargs in calls:
        library.call(name, *args, **kwargs)


def _by_name(name: str) -> Recipe:
    words = name.replace("::", ".").split(".")
    makers = [one for one in living.values() if one.arguments[1] == words[0]]
    return Recipe(attempt, (f"the operator {name}", _find, (words, makers)), (), False)


@reducer(torch._ops.OpOverload)
def _reduce_overload(overload: Any, _cargo: object) -> Recipe:
    return _by_name(f"{overload._schema.name}.{overload._overloadname}")


@reducer(torch._ops.OpOverloadPacket)
def _reduce_packet(packet: Any, _cargo: object) -> Recipe:
    return _by_name(packet._qualified_op_name)


@reducer(torch._ops._OpNamespace)
def _reduce_namespace(namespace: Any, _cargo: object) -> Recipe:
    return _by_name(namespace.name)


def _find(words: list[str], _makers: object) -> object:
    return functools.reduce(getattr, words, torch.ops)


def _keep(libraries: list[RecordedLibrary]) -> None:
    """Its operators go when a library does."""
    _lifetime.kept.extend(libraries)


register("torch", lambda: list(living.values()), _keep, lambda: lambda: None)
