"""Finds the file and line from which an object comes, where that can be known."""

from __future__ import annotations

import contextlib
import dis
import linecache
import sys
from collections.abc import Iterable, Sequence
from types import CodeType, FunctionType
from typing import Any

from .._compat import layout
from .._compat.interpreter import no_warnings
from .._compat.layout import namespace_of
from . import bytecode, graph, names
from .ownership import is_user_class, is_user_module

_CODE_FIELDS = {"function": "__code__", "generator": "gi_code", "coroutine": "cr_code"}
_MOST_LISTED = 3


def of_code(code: CodeType) -> str:
    """Return where some code begins."""
    return f"{code.co_filename}:{code.co_firstlineno}"


def of_definition(obj: Any) -> str | None:
    """Return where a function, generator or class was written."""
    module, kind = names.name_of(type(obj))
    if module == "builtins" and kind in _CODE_FIELDS:
        return of_code(getattr(obj, _CODE_FIELDS[kind]))
    if not issubclass(type(obj), type):
        return None
    module, qualified = names.name_of(obj)
    top = _top_level(module)
    bodies = [] if top is None else list(bytecode.family(top))
    bodies = [code for code in bodies if code.co_name == qualified.rpartition(".")[2]]
    methods = [code for code in _methods(obj) if top and code.co_filename == top.co_filename]
    if len(bodies) > 1 and methods:
        bodies = [code for code in bodies if code.co_firstlineno <= methods[0].co_firstlineno][-1:]
    if bodies or methods:
        return of_code((bodies or methods)[0])
    held = list(namespace_of(sys.modules.get(module)).items())  # A call has made it.
    stores = (_global_stores(module, name) for name, value in held if value is obj)
    return next((found[0] for found in stores if found), None)


def of_object(route: graph.Route, holders: Sequence[Any], obj: object) -> tuple[str, str] | None:
    """Return a sentence on where an object comes from, and the place alone.

    `holders` has, for each step of its route, the object from which that step is taken.
    """
    tracer: Any = sys.modules.get("tracemalloc")
    trace = tracer.get_object_traceback(obj) if tracer and tracer.is_tracing() else None
    if trace:
        site = f"{trace[-1].filename}:{trace[-1].lineno}"
        return f"It was made at {site}.", site
    for (form, name), holder in zip(reversed(route), reversed(holders), strict=True):
        verb, found = "set", []
        if form == graph.CLOSURE:
            verb, found = "captured by the function", [of_code(holder.__code__)]
        elif form == graph.GLOBAL:
            found = _global_stores(holder.__globals__.get("__name__"), name)
        elif form == graph.ATTRIBUTE:
            cls = holder if issubclass(type(holder), type) else type(holder)
            own = (base for base in layout.class_field(cls, "__mro__") if is_user_class(base))
            found = _stores((code for base in own for code in _methods(base)), name, "STORE_ATTR")
        elif form == graph.ROOT:
            module, _, name = name.rpartition(".")
            found = _global_stores(
                module or "__main__", name, obj if len(route) == 1 else holders[1]
            )
        if found:
            return f"{name} is {verb} at {' and '.join(found[:_MOST_LISTED])}.", found[0]
    return None


def along(roots: Iterable[tuple[graph.Step, Any]], route: graph.Route, cause: str) -> str | None:
    """Return the sentence for what a route leads to, unless its cause has a place already."""
    if "made at" in cause:
        return None
    with contextlib.suppress(LookupError):
        root = dict(roots)[route[0]]
        *holders, obj = None, root, *graph.along(root, route[1:])
        origin = of_object(route, holders, obj)
        return origin and origin[0]
    return None


def _methods(cls: type) -> Iterable[CodeType]:
    members = list(layout.class_dict(cls).values())
    codes = (member.__code__ for member in members if type(member) is FunctionType)
    return (code for code in codes if code.co_filename != "<string>")


def _global_stores(module: str, name: str, *expected: object) -> list[str]:
    namespace = namespace_of(sys.modules.get(module))
    top = _top_level(module)
    if top is None or any(namespace.get(name) is not value for value in expected):
        return []
    return _stores([top], name, "STORE_NAME") + _stores([top], name, "STORE_GLOBAL")


def _top_level(module: str) -> CodeType | None:
    namespace = namespace_of(sys.modules.get(module))
    path = namespace.get("__file__")
    if type(path) is str and is_user_module(module):
        with contextlib.suppress(SyntaxError, ValueError), no_warnings():
            return compile("".join(linecache.getlines(path, namespace)), path, "exec", 0, True)
    return None


def _stores(codes: Iterable[CodeType], name: str, operation: str) -> list[str]:
    """Return where code assigns something other than None to a name."""
    found = []
    for outer in codes:
        for code in [outer] if operation == "STORE_NAME" else bytecode.family(outer):
            if name not in code.co_names:
                continue
            listed = list(dis.get_instructions(code))
            back = 2 if operation == "STORE_ATTR" else 1
            for place, step in enumerate(listed):
                value = listed[place - back]
                is_none = value.opname == "LOAD_CONST" and value.argval is None
                if step.opname == operation and step.argval == name and not is_none:
                    lines = (n for start, end, n in code.co_lines() if start <= step.offset < end)
                    found.append(f"{code.co_filename}:{next(lines)}")
    return list(dict.fromkeys(found))
