"""Says which names a code object reads, assigns and imports, and whether it may compute others.

The parent uses this to decide which globals a worker or a message needs. Code *names* an identifier
if that appears in it as a global, an attribute or a module. *Pruning* leaves large unnamed globals
out of a snapshot. Answers cover the functions, classes and comprehensions nested in the code too.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from types import CodeType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import dis

_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_LONGEST_TEXT = 4096  # Characters of a string that are searched for names.
_STORES = ("STORE_ATTR", "DELETE_ATTR")
_EVALUATORS = frozenset({"globals", "eval", "exec"})
_cached = functools.lru_cache(maxsize=16_384)


def children(code: CodeType) -> list[CodeType]:
    """Return the functions, classes and comprehensions written directly inside some code."""
    return [constant for constant in code.co_consts if type(constant) is CodeType]


def family(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and all code written inside it."""
    yield code
    for child in children(code):
        yield from family(child)


def identifiers(text: str) -> list[str]:
    """Return the words of a string that could be names."""
    return _IDENTIFIER.findall(text[:_LONGEST_TEXT])


@_cached
def names(code: CodeType) -> frozenset[str]:
    """Return every global, attribute and module that the code names."""
    return frozenset(name for member in family(code) for name in member.co_names)


@_cached
def strings(code: CodeType) -> frozenset[str]:
    """Return the string constants in the code, less docstrings."""
    found: set[str] = set()
    for member in family(code):
        pending = list(member.co_consts)
        if pending and type(pending[0]) is str and _has_docstring(member):
            del pending[0]
        for constant in pending:
            if type(constant) is str:
                found.add(constant)
            elif type(constant) in (tuple, frozenset):
                pending += constant
    return frozenset(found)


@_cached
def mentions(code: CodeType) -> frozenset[str]:
    """Return `names`, plus the words in strings, since `df.query("a > @limit")` reads a global."""
    return names(code).union(*map(identifiers, strings(code)))


@_cached
def read_globals(code: CodeType) -> frozenset[str]:
    """Return exactly the globals and builtins that the code looks up."""
    return _arguments(code, "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


@_cached
def rebound(code: CodeType) -> frozenset[str]:
    """Return the names that the code assigns under a `global` statement."""
    return _arguments(code, "STORE_GLOBAL")


@_cached
def assigned_attributes(code: CodeType) -> frozenset[str]:
    """Return the attribute names that the code assigns or deletes."""
    return _arguments(code, *_STORES)


@_cached
def read_attributes(code: CodeType) -> frozenset[str]:
    """Return the attribute names that the code looks up."""
    return _arguments(code, "LOAD_ATTR")


@_cached
def assigned_on_others(code: CodeType) -> frozenset[str]:
    """Return the attribute names that the code assigns on anything but `self` or `cls`."""
    found = set()
    for member in _members_with(code, _STORES):
        steps = (step for step in _disassembled(member) if step.opname != "EXTENDED_ARG")
        for before, step in itertools.pairwise(steps):
            # From 3.13, one instruction such as LOAD_FAST_LOAD_FAST may load two variables.
            owner = before.argval[-1:] if type(before.argval) is tuple else (before.argval,)
            if step.opname in _STORES and owner not in (("self",), ("cls",)):
                found.add(step.argval)
    return frozenset(found)


@_cached
def imports(code: CodeType) -> tuple[str, ...]:
    """Return, in order, each module that the code imports, and `module.name` for each `from`."""
    found = []
    module = ""
    for instruction in _instructions(code, "IMPORT_NAME", "IMPORT_FROM"):
        if instruction.opname == "IMPORT_NAME":
            module = instruction.argval
            found.append(module)
        else:
            found.append(f"{module}.{instruction.argval}")
    return tuple(found)


def lookups(code: CodeType) -> Iterator[tuple[object, str]]:
    """Yield ("os", "pipe") for `os.pipe` or `from os import pipe`, but nothing for nested code.

    A global's owner is None. For an attribute of a computed object, the owner means nothing.
    """
    module = before = None
    for step in _disassembled(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield before, step.argval
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield None, step.argval
        elif step.opname == "IMPORT_FROM":
            yield module, step.argval
        module = step.argval if step.opname == "IMPORT_NAME" else module
        before = before if step.opname == "EXTENDED_ARG" else step.argval


def integers(code: CodeType) -> list[int]:
    """Return the integers that are written in the code, but not those in nested code."""
    loads = (s for s in _disassembled(code) if s.opname in ("LOAD_CONST", "LOAD_SMALL_INT"))
    return [step.argval for step in loads if type(step.argval) is int]


def stores_items(code: CodeType) -> bool:
    """Whether the code puts something in a container by key."""
    return "setdefault" in names(code) or any(_instructions(code, "STORE_SUBSCR"))


# The next functions all ask whether code can get at a global without naming it, and look for
# different identifiers. A pruned global is gone for good, so for pruning even `getattr` counts. A
# global that awaits a late import is loaded by its module's `__getattr__`, so for late imports only
# the ways of reading the module's dict directly count.


def may_read_any_global(code: CodeType) -> bool:
    """Whether code may read any global of its own module. A call of `model.eval()` does not."""
    named = names(code)
    if "f_globals" in named or "__globals__" in named:
        return True
    if named.isdisjoint(_EVALUATORS):
        return False
    return "builtins" in named or not _EVALUATORS.isdisjoint(read_globals(code))


def may_look_up_modules(named: frozenset[str]) -> bool:
    """For pruning: whether code with these `names` may get hold of any module."""
    return {"sys", "modules"} <= named or not named.isdisjoint({"import_module", "__import__"})


def may_look_up_attributes(named: frozenset[str]) -> bool:
    """For pruning: whether code with these `names` may read any global of a module it names."""
    return not named.isdisjoint({"getattr", "vars", "__dict__", "attrgetter", "getmembers"})


def may_look_up_functions(named: frozenset[str]) -> bool:
    """For pruning: whether code with these `names` may pick a task as in `globals()[args.task]`."""
    return not named.isdisjoint({"globals", "eval", "getattr", "vars"})


def may_list_attributes(named: frozenset[str]) -> bool:
    """For late imports: whether code with these `names` may read the dict of a module it names."""
    return not named.isdisjoint({"vars", "dir", "__dict__"})


def may_read_any_namespace(code: CodeType) -> bool:
    """For late imports: whether code may read the dict of a module that it does not name."""
    named = names(code)
    inspects = not named.isdisjoint({"get_type_hints", "getmembers"})
    return may_read_any_global(code) or inspects or {"sys", "modules"} <= named


def _has_docstring(code: CodeType) -> bool:
    if code.co_names[:1] == ("__doc__",):  # A module's code begins by storing its docstring.
        return True
    raw = code.co_code  # A function's docstring is its first constant, and is never loaded.
    loads = _opcodes(("LOAD_CONST", "RETURN_CONST"))
    return not any(op in loads and not arg for op, arg in zip(raw[::2], raw[1::2], strict=True))


def _arguments(code: CodeType, *operations: str) -> frozenset[str]:
    return frozenset(instruction.argval for instruction in _instructions(code, *operations))


def _instructions(code: CodeType, *operations: str) -> Iterator[dis.Instruction]:
    for member in _members_with(code, operations):
        yield from (step for step in _disassembled(member) if step.opname in operations)


def _members_with(code: CodeType, operations: tuple[str, ...]) -> Iterator[CodeType]:
    """Yield only the code that has one of these operations, since disassembling is slow."""
    opcodes = _opcodes(operations)
    return (member for member in family(code) if not opcodes.isdisjoint(member.co_code[::2]))


@functools.cache
def _opcodes(operations: tuple[str, ...]) -> frozenset[int]:
    from opcode import opmap  # Late, like `dis`: most workers never look at bytecode.

    return frozenset(opmap[name] for name in operations if name in opmap)


def _disassembled(code: CodeType) -> Iterator[dis.Instruction]:
    import dis

    return dis.get_instructions(code)
