"""Tells whether two code objects of this Python were compiled from the same text."""

from __future__ import annotations

import bisect
import dis
import re
from types import CodeType

# These depend on the layout of the lines, or on what else the module imports.
_INCIDENTAL = {"NOP", "EXTENDED_ARG", "PUSH_NULL", "NOT_TAKEN"}
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR", "CALL_METHOD": "CALL_FUNCTION"}
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_KINDS = 0b1010101100  # The flags for *args, **kwargs, generators and coroutines.
_COMPREHENSION = re.compile(r"<(list|set|dict)comp>\.|<genexpr>\.")


def are_alike(one: CodeType, other: CodeType) -> bool:
    """Whether they take the same arguments and do the same steps."""
    return _essence(one) == _essence(other)


def _essence(code: CodeType) -> object:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    offsets = [step.offset for step in steps]

    def argument(step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return bisect.bisect_left(offsets, step.argval)
        return _constant(
            code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        )

    listed = [(_SYNONYMS.get(step.opname, step.opname), argument(step)) for step in steps]
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    return listed, counts, code.co_varnames, code.co_freevars, code.co_flags & _KINDS


def _constant(value: object) -> object:
    if type(value) is CodeType:
        return _essence(value)
    if type(value) is tuple:
        return tuple(map(_constant, value))
    if type(value) is str and "<" in value:  # A qualified name.
        return _COMPREHENSION.sub("", value).removeprefix("<outer>.<locals>.")
    return type(value), value if type(value) in (int, frozenset) else repr(value)
