"""Generators: one that has not begun is made again, and one that is under way cannot be."""

from __future__ import annotations

import types
from typing import Any

from .._cpython import peek
from .recipes import SCREENS, Recipe, Refusal, attempt, reducer, refuser

_TAKES_ARGS, _TAKES_KEYWORDS = 0x04, 0x08


@reducer(types.GeneratorType)
def _reduce_generator(generator: Any, _cargo: object) -> Recipe:
    if generator.gi_frame is None:
        return Recipe(_exhausted, ())
    if peek.is_under_way(generator):
        raise _under_way("generator", generator.gi_code)
    code, frame = generator.gi_code, generator.gi_frame
    function = types.FunctionType(code, frame.f_globals, None, None, peek.free_cells(generator))
    values = dict(frame.f_locals)
    names = iter(code.co_varnames)
    args = [values[next(names)] for _ in range(code.co_argcount)]
    kwargs = {
        name: values[name] for _, name in zip(range(code.co_kwonlyargcount), names, strict=False)
    }
    if code.co_flags & _TAKES_ARGS:
        args += values[next(names)]
    if code.co_flags & _TAKES_KEYWORDS:
        kwargs.update(values[next(names)])
    return Recipe(attempt, ("a generator", _begin, (function, args, kwargs)))


def _begin(function: Any, args: list[Any], kwargs: dict[str, Any]) -> object:
    return function(*args, **kwargs)


def _exhausted() -> object:
    generator = (item for item in "")
    generator.close()
    return generator


@refuser(types.CoroutineType, types.AsyncGeneratorType)
def _refuse_coroutine(coroutine: Any) -> Refusal:
    return _under_way("coroutine", getattr(coroutine, "cr_code", None) or coroutine.ag_code)


def _under_way(kind: str, code: types.CodeType) -> Refusal:
    return Refusal(
        f"It is a running {kind}, made at {code.co_filename}:{code.co_firstlineno},"
        " and those cannot leave their process.",
        "Create it in the worker (for a dataset, in __iter__), or store the function that"
        " makes it.",
    )


SCREENS[types.GeneratorType] = peek.is_under_way
