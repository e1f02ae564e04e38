"""Finds descriptors that the program holds as plain numbers, such as those from `os.pipe()`."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from .._inspect import bytecode, graph
from .program import Program

# A program that holds a bare descriptor has got it from one of these, or from `os.open`.
_MAKERS = frozenset(
    {"pipe", "pipe2", "mkstemp", "dup", "openpty", "memfd_create", "fileno", "eventfd"}
)
_USERS = frozenset({"read", "write", "pread", "pwrite", "fdopen", "open", "flock", "lockf", "mmap"})
_DONE_WITH = frozenset({"close", "fdopen", "fsync", "isatty"})
_TELLING_NAME = re.compile(r"(^|_)(fds?|pipes?|descriptors?|fileno|r|w)(_|$)", re.IGNORECASE)
_HIGHEST = 1024


def held_as_numbers(
    program: Program, direct: Sequence[tuple[str, object]], cells: Iterable[tuple[str, Any]]
) -> list[int]:
    """Return the open descriptors whose numbers are in arguments, globals or closures.

    Fork passes on every descriptor. That would keep pipes open that a program written for spawn
    expects to be closed, and such a worker needs a new interpreter. So a small number counts only
    if it has a name which says so, or one from code that makes descriptors.
    """
    named = program.named
    if not _makes_descriptors(named) or named.isdisjoint(_USERS):
        return []
    makers = _makers(program)
    words = {w for c in makers for w in (*c.co_names, *c.co_varnames, *c.co_cellvars)}

    def is_telling(name: object) -> bool:
        return type(name) is str and (name in words or bool(_TELLING_NAME.search(name)))

    holders = [(k, v) for names in program.globals.values() for k, v in names.items() if k in named]
    for name, cell in cells:
        with contextlib.suppress(ValueError):
            holders.append((name, cell.cell_contents))
    numbers = {
        n for name, holder in holders for n in _numbers(holder, is_telling, is_telling(name))
    }
    # An argument has no name, but the variable from which it came has.
    just_made = not set(makers).isdisjoint(program.running)
    variables = (pair for frame in program.frames() for pair in list(frame.f_locals.items()))
    told = {n for name, value in variables if is_telling(name) for n in _numbers(value, bool, True)}
    for _, value in direct:
        numbers.update(_numbers(value, is_telling, just_made))
        numbers.update(told.intersection(_numbers(value, is_telling, True)))
    return [number for number in sorted(numbers) if is_open(number)]


def _makes_descriptors(names: Iterable[str]) -> bool:
    return any(name in _MAKERS or name.startswith("O_") for name in names)


def _makers(program: Program) -> list[CodeType]:
    """Return the code that makes descriptors, and that which calls a function that leaves one."""
    files = (code for code in program.code if _makes_descriptors(bytecode.names(code)))
    makers = [c for code in files for c in bytecode.family(code) if _makes_descriptors(c.co_names)]
    helpers = {code.co_name for code in makers if _DONE_WITH.isdisjoint(code.co_names)}
    helpers.discard("__init__")
    files = (code for code in program.code if not helpers.isdisjoint(bytecode.names(code)))
    members = (member for code in files for member in bytecode.family(code))
    return makers + [code for code in members if not helpers.isdisjoint(code.co_names)]


def _numbers(holder: object, is_telling: Callable[[Any], bool], told: bool) -> Iterator[int]:
    """Yield the small numbers close within a value: all if `told`, or else the well-named ones."""
    for (_, name), part in graph.breadth_first([holder], _is_out_of_scope, 64):
        if (type(part) is tuple or type(part) is list) and is_telling(name) and not told:
            yield from _numbers(part, is_telling, True)
        elif type(part) is int and 2 < part < _HIGHEST and (told or is_telling(name)):
            yield part


def _is_out_of_scope(part: object) -> bool:
    module = type(part).__module__
    return issubclass(type(part), type) or str(module).startswith(
        ("multiprocess", "subprocess", "_io")
    )


def is_open(number: int) -> bool:
    """Whether a number is an open descriptor."""
    try:
        os.fstat(number)
    except OSError:
        return False
    return True
