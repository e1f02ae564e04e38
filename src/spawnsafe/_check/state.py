"""Turns what has changed in the program's modules into what a worker is to be watched for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .._libraries.classification import is_definition
from .._pickling import graph
from .._snapshot.preface import path_of_global
from . import baseline, origins, outlines, rewrites, scope, watches
from .findings import NOWHERE, Code, Finding, Rewrite
from .outlines import ABSENT, KEY, Difference
from .watches import Slot


def slots(kind: str | None, sent: set[int]) -> Iterator[Slot]:
    """Yield the places in the program's own modules."""
    labels: dict[int, str] = {}
    for module, one in baseline.differences():
        holder, value = one.holders[-1], _value_of(one)
        is_whole = not issubclass(type(holder), dict) or len(one.route) == 1
        path = _spell(module, one.route)
        subject = path if is_whole else _spell(module, one.route[:-1])
        if issubclass(type(value), list | set | dict):  # Another module may have imported it too.
            subject = labels.setdefault(id(value), subject)
        finding = _finding(kind, module, one, path)._replace(subject=subject)
        if outer := _outside_library(one):  # One call of the program's changes much in there.
            call = origins.statement_at(finding.site) or ""
            rewrite = _rewrite(kind, module, one._replace(route=outer))
            if call.startswith(f"{_spell(module, outer)}."):
                rewrite = rewrites.for_state(kind, call, None)
            finding = finding._replace(
                code=Code.GLOBAL.value, rewrite=rewrite, subject=_spell(module, outer)
            )
        is_absent = len(one.route) == 1 and one.fresh in (None, "None")
        yield Slot(
            finding,
            watches.TOUCH if is_absent else watches.READ,
            (module,),
            one.route,
            is_sent=len(one.route) > 1 and id(holder) in sent and not is_definition(holder),
            cured_by=baseline.importers(baseline.makers_of(one)),
            is_assigned=one.route[-1][0] == graph.ATTRIBUTE
            and origins.is_assigned(one.route[-1][1]),
        )


def _outside_library(one: Difference) -> graph.Route:
    """Return the route to the library's object among whose attributes a difference lies."""
    for place, (holder, step) in enumerate(zip(one.holders, one.route, strict=True)):
        is_attribute = step[0] == graph.ATTRIBUTE and step != outlines.CURRENT
        if is_attribute and outlines.is_libraries_own(type(holder)):
            return one.route[:place]
    return ()


def _spell(module: str, route: graph.Route) -> str:
    return path_of_global(module, route[0][1]) + graph.spell(route[1:])


def _value_of(one: Difference) -> Any:
    if len(one.route) == 1:
        return one.holders[0].get(one.route[0][1])
    return dict(outlines.parts_of(one.holders[-1])).get(one.route[-1])


def _finding(kind: str | None, module: str, one: Difference, path: str) -> Finding:
    value, name = _value_of(one), one.route[0][1]
    is_alike = one.now == one.fresh
    values = (one.now or ABSENT, (one.fresh or ABSENT) + ", with other contents" * is_alike)
    site = origins.of_change([key for _, key in one.route if type(key) is str])
    code, rewrite = Code.GLOBAL, _rewrite(kind, module, one)
    if one.route[-1] == outlines.SUBCLASSES:
        code, site = Code.REGISTRY, NOWHERE
        rewrite = Rewrite("Define the subclasses in a module that the top level imports.")
    elif any(issubclass(type(holder), type) for holder in one.holders):
        code = Code.CLASS_ATTRIBUTE
    elif one.route[-1][0] == KEY and one.fresh is None:
        code = Code.REGISTRY
    elif len(one.route) == 1 and one.fresh is None and issubclass(type(value), ModuleType):
        rewrite = Rewrite(f"Import {name} at the top level, outside the main guard.")
    elif is_alike and issubclass(type(value), type):
        code, rewrite = Code.REGISTRY, Rewrite("Define it, and register with it, only at import.")
    elif len(one.route) == 1 and is_definition(value) and value.__name__ == name:
        site = origins.of_definition(value) if scope.is_own_code(value) else site
        rewrite = Rewrite("Define or import it at the top level, outside the main guard.")
        if scope.is_own_code(value):  # It may be sent by its name as well.
            message = f"Worker code uses {path}, and importing its module does not define it."
            subject = value.__qualname__
            return Finding(
                Code.NOT_IMPORTABLE.value, site, path, message, rewrite, values, (), subject
            )
    return Finding(code.value, site, path, watches.differs(path), rewrite, values)


def _rewrite(kind: str | None, module: str, one: Difference) -> Rewrite:
    plain = (graph.ATTRIBUTE, KEY, graph.ITEM)
    steps = itertools.takewhile(
        lambda step: step[0] in plain and str(step[1])[:2] != "__", one.route
    )
    route = tuple(step for step in steps if step != outlines.CURRENT)
    target = _spell(module, route)
    if one.route[-1] == outlines.CURRENT:
        return rewrites.for_state(kind, f"{target}.set(value)", f"{target}.get()")
    if route[-1][0] == KEY:
        target = _spell(module, route[:-1])
        first = f"{target}.clear()" if one.now is None else ""
        first = f"import {module}\n    {first}".strip() if module != "__main__" else first
        return rewrites.for_state(kind, f"{target}.update(value)", f"dict({target})", first)
    first = f"import {module}" if module != "__main__" else f"global {target}" * (len(route) == 1)
    return rewrites.for_state(kind, f"{target} = value", target, first)
