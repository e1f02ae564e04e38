"""Finds an object's *site*, the "file:line" that it comes from, to show in an error or a report."""

from __future__ import annotations

import contextlib
import dis
import sys
from collections.abc import Iterable, Sequence
from types import CodeType, FunctionType
from typing import Any

from .._compat import layout
from .._compat.layout import namespace_of
from . import bytecode, graph, names
from .ownership import is_user_class, is_user_module, user_modules

_CODE_FIELDS = {"function": "__code__", "generator": "gi_code", "coroutine": "cr_code"}
_MOST_LISTED = 3  # The most sites that a sentence gives for one variable.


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
    if len(bodies) > 1 and methods:  # Of several namesakes, take the last before the first method.
        bodies = [code for code in bodies if code.co_firstlineno <= methods[0].co_firstlineno][-1:]
    if bodies or methods:
        return of_code((bodies or methods)[0])
    # A call, such as one of `namedtuple`, has made the class: find where that is assigned.
    variables = list(namespace_of(sys.modules.get(module)).items())
    stores = (_global_stores(module, name) for name, value in variables if value is obj)
    return next((sites[0] for sites in stores if sites), None)


def of_object(route: graph.Route, holders: Sequence[Any], obj: object) -> tuple[str, str] | None:
    """Return a sentence on where an object comes from, and the first site in that sentence.

    `holders` has, for each step of the object's route, the object from which that step is taken.
    """
    tracer: Any = sys.modules.get("tracemalloc")
    trace = tracer.get_object_traceback(obj) if tracer and tracer.is_tracing() else None
    if trace:
        site = f"{trace[-1].filename}:{trace[-1].lineno}"
        return f"It was made at {site}.", site
    for (form, name), holder in zip(reversed(route), reversed(holders), strict=True):
        verb, sites = "set", []
        if form == graph.CLOSURE:
            verb, sites = "captured by the function", [of_code(holder.__code__)]
        elif form == graph.GLOBAL:
            sites = _global_stores(holder.__globals__.get("__name__"), name)
        elif form == graph.ATTRIBUTE:
            cls = holder if issubclass(type(holder), type) else type(holder)
            bases = filter(is_user_class, layout.class_field(cls, "__mro__"))
            sites = _stores((code for base in bases for code in _methods(base)), name, "STORE_ATTR")
        elif form == graph.ROOT:
            module, _, name = name.rpartition(".")
            root = obj if len(route) == 1 else holders[1]
            sites = _global_stores(module or "__main__", name, root)
        if sites:
            return f"{name} is {verb} at {' and '.join(sites[:_MOST_LISTED])}.", sites[0]
    return None


def along(
    roots: Iterable[tuple[graph.Step, Any]], route: graph.Route, cause: str
) -> tuple[str, str] | None:
    """Return `of_object`'s answer for the end of a route, unless `cause` names a line."""
    if "made at" in cause:
        return None
    with contextlib.suppress(LookupError):
        root = dict(roots)[route[0]]
        *holders, obj = None, root, *graph.along(root, route[1:])
        return of_object(route, holders, obj)
    return None


def with_remade(site: str) -> str | None:
    """Return the assignment at a site with its call put in `spawnsafe.remade`, if it has a call."""
    import ast

    from .source_files import source_of

    path, _, line = site.rpartition(":")
    sources = map(source_of, map(namespace_of, user_modules().values()))
    for source in (source for source in sources if source.path == path):
        for node in source.nodes(ast.Assign):
            if str(node.lineno) == line and isinstance(call := node.value, ast.Call):
                remade = ast.Call(
                    ast.Name("spawnsafe.remade"), [call.func, *call.args], call.keywords
                )
                return " = ".join(map(ast.unparse, (*node.targets, remade)))
    return None


def _methods(cls: type) -> Iterable[CodeType]:
    """Return the code of a class's methods, less those that `dataclasses` has generated."""
    members = list(layout.class_dict(cls).values())
    codes = (member.__code__ for member in members if type(member) is FunctionType)
    return (code for code in codes if code.co_filename != "<string>")


def _global_stores(module: str, name: str, *expected: object) -> list[str]:
    """Return the sites that assign a global, or none if it does not now hold `expected`."""
    namespace = namespace_of(sys.modules.get(module))
    top = _top_level(module)
    if top is None or any(namespace.get(name) is not value for value in expected):
        return []
    return _stores([top], name, "STORE_NAME") + _stores([top], name, "STORE_GLOBAL")


def _top_level(module: str) -> CodeType | None:
    from .source_files import source_of  # Late, since it imports `ast`.

    source = source_of(namespace_of(sys.modules.get(module))) if is_user_module(module) else None
    return source.code if source and source.path is not None else None


def _stores(codes: Iterable[CodeType], name: str, operation: str) -> list[str]:
    """Return where code assigns something other than None to a name."""
    sites = []
    for outer in codes:
        for code in [outer] if operation == "STORE_NAME" else bytecode.family(outer):
            if name not in code.co_names:
                continue
            steps = list(dis.get_instructions(code))
            back = 2 if operation == "STORE_ATTR" else 1  # `a.b = v` loads `v`, and then `a`.
            for index, step in enumerate(steps):
                value = steps[index - back]
                is_none = value.opname == "LOAD_CONST" and value.argval is None
                if step.opname == operation and step.argval == name and not is_none:
                    lines = (n for start, end, n in code.co_lines() if start <= step.offset < end)
                    sites.append(f"{code.co_filename}:{next(lines)}")
    return list(dict.fromkeys(sites))
