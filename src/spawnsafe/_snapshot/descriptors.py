"""Finds file descriptors that the program holds as plain ints, as after `r, w = os.pipe()`.

`capture` asks, in the parent, so that the launcher can give a worker the same numbers. Fork passes
on every descriptor. Doing the same would keep pipes open that a program written for spawn expects
to be closed, and a worker that gets numbered descriptors needs a new interpreter. So a small int
counts only under a *telling* name: one like `fd`, or a variable of code that makes descriptors.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from .._inspect import bytecode, graph
from .program import Program

# A program that holds a bare descriptor has got it from one of these, or uses an `os.O_*` flag. It
# also passes the descriptor to one of the `_USERS`.
_MAKERS = frozenset(
    {"pipe", "pipe2", "mkstemp", "dup", "openpty", "memfd_create", "fileno", "eventfd"}
)
_USERS = frozenset({"read", "write", "pread", "pwrite", "fdopen", "open", "flock", "lockf", "mmap"})
# A function that calls one of these is taken to use up its descriptor, and not to return it.
_CONSUMERS = frozenset({"close", "fdopen", "fsync", "isatty"})
_TELLING_NAME = re.compile(r"(^|_)(fds?|pipes?|descriptors?|fileno|r|w)(_|$)", re.IGNORECASE)
_HIGHEST = 1024  # The usual limit on open files.
_MOST_PARTS = 64  # Parts to look at in each value.


def held_as_numbers(
    program: Program, direct: Sequence[tuple[str, object]], cells: Iterable[tuple[str, Any]]
) -> list[int]:
    """Return the open descriptors whose numbers are in arguments, globals or closure cells."""
    named = program.named
    if not _makes_descriptors(named) or named.isdisjoint(_USERS):
        return []
    makers = _code_that_makes_descriptors(program)
    words = {w for c in makers for w in (*c.co_names, *c.co_varnames, *c.co_cellvars)}

    def is_telling(name: object) -> bool:
        return type(name) is str and (name in words or bool(_TELLING_NAME.search(name)))

    holders = [(k, v) for names in program.globals.values() for k, v in names.items() if k in named]
    for name, cell in cells:
        with contextlib.suppress(ValueError):
            holders.append((name, cell.cell_contents))
    numbers: set[int] = set()
    for name, holder in holders:
        numbers.update(_numbers_in(holder, is_telling, is_telling(name)))
    # An argument has no name, but the caller's local variable that holds it has one.
    in_locals: set[int] = set()
    for frame in program.frames():
        for name, value in list(frame.f_locals.items()):
            in_locals.update(_numbers_in(value, is_telling, True) if is_telling(name) else ())
    maker_is_running = not set(makers).isdisjoint(program.running)
    for _, value in direct:
        numbers.update(_numbers_in(value, is_telling, maker_is_running))
        numbers.update(in_locals.intersection(_numbers_in(value, is_telling, True)))
    return [number for number in sorted(numbers) if is_open(number)]


def _makes_descriptors(names: Iterable[str]) -> bool:
    return any(name in _MAKERS or name.startswith("O_") for name in names)


def _code_that_makes_descriptors(program: Program) -> list[CodeType]:
    """Return the functions that make descriptors, and the callers of any that may return one."""
    files = (code for code in program.code if _makes_descriptors(bytecode.names(code)))
    makers = [c for code in files for c in bytecode.family(code) if _makes_descriptors(c.co_names)]
    helpers = {code.co_name for code in makers if _CONSUMERS.isdisjoint(code.co_names)}
    helpers.discard("__init__")
    files = (code for code in program.code if not helpers.isdisjoint(bytecode.names(code)))
    members = (member for code in files for member in bytecode.family(code))
    return makers + [code for code in members if not helpers.isdisjoint(code.co_names)]


def _numbers_in(holder: object, is_telling: Callable[[Any], bool], every: bool) -> Iterator[int]:
    """Yield the small ints near a value: all if `every`, or else those under a telling name."""
    for (_, name), part in graph.breadth_first([holder], _is_out_of_scope, _MOST_PARTS):
        if (type(part) is tuple or type(part) is list) and is_telling(name) and not every:
            yield from _numbers_in(part, is_telling, True)
        elif type(part) is int and 2 < part < _HIGHEST and (every or is_telling(name)):
            yield part


def _is_out_of_scope(part: object) -> bool:
    """Whether a part is a class, or an object whose descriptors travel with it, if at all."""
    module = str(type(part).__module__)
    return issubclass(type(part), type) or module.startswith(("multiprocess", "subprocess", "_io"))


def is_open(number: int) -> bool:
    try:
        os.fstat(number)
    except OSError:
        return False
    return True
