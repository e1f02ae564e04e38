"""Turns what has changed since the imports into what a worker is to be watched for."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from .._cpython import bytecode, kinds
from .._libraries import index, ledger
from .._libraries.places import SCALARS, Place
from .._ownership import namespace_of
from .._pickling import graph
from .._pickling.survey import Survey
from .._snapshot import changes, signs
from .._snapshot.preface import path_of_global
from .._snapshot.program import Program
from . import baseline, origins, outlines, rewrites, scope, settings, watches
from .findings import NOWHERE, Code, Finding, Rewrite
from .outlines import Difference
from .watches import Changed, Slot

_ABSENT = "not there"
_KEY = "[{!r}]"
_SEEDING_TORCH = {"manual_seed", "seed_everything", "set_seed"}


def differs(path: str) -> str:
    """Return the message for something that a fresh import would not have."""
    return f"Worker code uses {path}, which differs after a fresh import."


def in_modules(kind: str | None, sent: set[int]) -> Iterator[Slot]:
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
            rewrite = _rewrite(kind, module, one._replace(route=outer))
            finding = finding._replace(
                code=Code.GLOBAL.value, rewrite=rewrite, subject=_spell(module, outer)
            )
        is_absent = len(one.route) == 1 and one.fresh in (None, "None")
        yield Slot(
            finding,
            watches.TOUCH if is_absent else watches.READ,
            (module,),
            one.route,
            is_sent=len(one.route) > 1 and id(holder) in sent and not index.is_definition(holder),
            cured_by=baseline.importers(baseline.makers_of(one)),
            is_assigned=one.route[-1][0] == graph.ATTRIBUTE
            and origins.is_assigned(one.route[-1][1]),
        )


def _outside_library(one: Difference) -> graph.Route:
    """Return the route to the library's object among whose attributes a difference lies."""
    for place, (holder, (form, _)) in enumerate(zip(one.holders, one.route, strict=True)):
        if form == graph.ATTRIBUTE and outlines.is_libraries_own(type(holder)):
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
    values = (one.now or _ABSENT, (one.fresh or _ABSENT) + ", with other contents" * is_alike)
    site = origins.of_change([key for _, key in one.route if type(key) is str])
    code, rewrite = Code.GLOBAL, _rewrite(kind, module, one)
    if one.route[-1] == outlines.SUBCLASSES:
        code, site = Code.REGISTRY, NOWHERE
        rewrite = Rewrite("Define the subclasses in a module that the top level imports.")
    elif any(issubclass(type(holder), type) for holder in one.holders):
        code = Code.CLASS_ATTRIBUTE
    elif one.route[-1][0] == _KEY and one.fresh is None:
        code = Code.REGISTRY
    elif len(one.route) == 1 and one.fresh is None and issubclass(type(value), ModuleType):
        rewrite = Rewrite(f"Import {name} at the top level, outside the main guard.")
    elif is_alike and issubclass(type(value), type):
        code, rewrite = Code.REGISTRY, Rewrite("Define it, and register with it, only at import.")
    elif len(one.route) == 1 and index.is_definition(value) and value.__name__ == name:
        site = origins.of_definition(value) if scope.is_own_code(value) else site
        rewrite = Rewrite("Define or import it at the top level, outside the main guard.")
        if scope.is_own_code(value):  # It may be sent by its name as well.
            message = f"Worker code uses {path}, and importing its module does not define it."
            subject = value.__qualname__
            return Finding(
                Code.NOT_IMPORTABLE.value, site, path, message, rewrite, values, (), subject
            )
    return Finding(code.value, site, path, differs(path), rewrite, values)


def _rewrite(kind: str | None, module: str, one: Difference) -> Rewrite:
    route = one.route
    plain = (graph.ATTRIBUTE, _KEY, graph.ITEM)
    steps = itertools.takewhile(lambda step: step[0] in plain and str(step[1])[:2] != "__", route)
    route = tuple(step for step in steps if step != outlines.CURRENT)
    target = _spell(module, route)
    if one.route[-1] == outlines.CURRENT:
        return rewrites.for_state(kind, f"{target}.set(value)", f"{target}.get()")
    if route[-1][0] == _KEY:
        target = _spell(module, route[:-1])
        first = f"{target}.clear()" if one.now is None else ""
        first = f"import {module}\n    {first}".strip() if module != "__main__" else first
        return rewrites.for_state(kind, f"{target}.update(value)", f"dict({target})", first)
    first = f"import {module}" if module != "__main__" else f"global {target}" * (len(route) == 1)
    return rewrites.for_state(kind, f"{target} = value", target, first)


def in_libraries(kind: str | None, program: Program) -> Iterator[tuple[Slot, object]]:
    """Yield the places in libraries that the program has changed, each with what it holds."""
    index.update()
    finder = changes.Finder(program.vocabulary, Survey(program.vocabulary.assigns), set())
    for place in ledger.changed():
        if scope.is_own(namespace_of(sys.modules.get(place.path[0]))):
            continue
        change = finder.change_in(place)
        keys, values = baseline.contents_of(place)
        if change is not None and change.contents is not None:
            added = set(map(id, change.contents)).symmetric_difference(map(id, values))
            if added and (finder.holds_users(change.contents) or place.path[-1] in program.named):
                shown = (outlines.show(change.contents), outlines.show(list(values)))
                step = (graph.ATTRIBUTE, place.path[-1])
                yield _in_library(kind, place.path[:-1], step, shown, added), None
        elif change is not None:
            before = dict(zip(keys, values, strict=True))
            for key, value in change.assigned:
                is_same = key in before and _are_same(before[key], value)
                if not is_same and _is_programs_doing(place, key, value, program, finder):
                    shown = (
                        outlines.show(value),
                        outlines.show(before[key]) if key in before else _ABSENT,
                    )
                    step = (graph.ATTRIBUTE if place.holds_attributes else _KEY, key)
                    yield _in_library(kind, place.path, step, shown, {id(value)}), value


def _are_same(one: object, other: object) -> bool:
    return one is other or (graph.is_plain(one) and graph.is_plain(other) and one == other)


def _is_programs_doing(
    place: Place, key: Any, value: object, program: Program, finder: changes.Finder
) -> bool:
    """A snapshot may as well carry what a library has changed by itself, but that is no finding."""
    if type(key) is str and place.holds_attributes and program.vocabulary.assigns(key):
        return True
    if finder.holds_users([key, value]) or signs.is_stand_in(value):
        return True
    if type(key) is not str:
        return False
    if not place.holds_attributes:
        return any(key == text or text.endswith(f".{key}") for text in program.strings)
    called = (f for f in index.functions(place.path) if f.__name__ in program.named)
    for function in called:
        assigns = bytecode.rebound if len(place.path) == 1 else bytecode.assigned_attributes
        if signs.SETTER.search(function.__name__) and key in assigns(function.__code__):
            return True
    return False


def _in_library(
    kind: str | None,
    start: tuple[Any, ...],
    step: graph.Step,
    shown: tuple[str, str],
    ids: set[int],
) -> Slot:
    key = step[1] if id(type(step[1])) in SCALARS else outlines.show(step[1])
    path = ".".join(map(str, start)) + graph.spell(((step[0], key),))
    is_entry = step[0] == _KEY
    code = Code.REGISTRY if is_entry and shown[1] == _ABSENT else Code.LIBRARY_SETTING
    site = origins.of_change([word for word in (start[-1], key) if type(word) is str])
    rewrite = rewrites.for_state(kind, origins.statement_at(site) or "...", None)
    finding = Finding(code.value, site, path, differs(path), rewrite, shown, subject=path)
    makers = set().union(*(baseline.makers.get(one, ()) for one in ids))
    return Slot(
        finding,
        watches.READ,
        start,
        (step,),
        cured_by=baseline.importers(makers),
        is_in_library=True,
        is_assigned=not is_entry and origins.is_assigned(key),
    )


def in_settings(kind: str | None, program: Program) -> Iterator[Changed]:
    """Yield the settings that libraries keep behind calls."""
    for setting in settings.ALL:
        if setting.name not in baseline.values_of_settings or not _matters(setting, kind, program):
            continue
        fresh, now = baseline.values_of_settings[setting.name], setting.value()
        if fresh != now:
            site = origins.of_change([], frozenset(setting.setters.split()))
            cure = setting.cure.format(repr(now))
            rewrite = rewrites.for_state(
                kind, ("..." in cure and origins.statement_at(site)) or cure, None
            )
            finding = Finding(
                Code.LIBRARY_SETTING.value,
                site,
                setting.name,
                f"Worker code depends on {setting.name}, which a fresh import would not set so.",
                rewrite,
                _apart(now, fresh),
                subject=setting.name,
            )
            makers = baseline.makers.get((setting.name, repr(now)), set())
            yield Changed(finding, setting.name, fresh, now, baseline.importers(makers))


def _apart(now: Any, fresh: Any) -> tuple[str, str]:
    """Show two values less what they have in common."""
    if type(now) is dict and type(fresh) is dict:
        now, fresh = (
            {k: v for k, v in a.items() if b.get(k) != v} for a, b in ((now, fresh), (fresh, now))
        )
    elif type(now) is list and type(fresh) is list:
        now, fresh = ([v for v in a if v not in b] for a, b in ((now, fresh), (fresh, now)))
    return str(now), str(fresh)


def _matters(setting: settings.Setting, kind: str | None, program: Program) -> bool:
    """A stream that was never seeded is random either way, and a loader seeds its workers'."""
    if setting.name == settings.NUMPY_STREAM:
        generator = sys.modules["numpy.random"].mtrand._rand._bit_generator
        return kind != kinds.LOADER and getattr(generator, "_seed_seq", None) is None
    if setting.name == settings.TORCH_STREAM:
        return kind != kinds.LOADER and not _SEEDING_TORCH.isdisjoint(program.named)
    return True


def patches(found: list[tuple[Slot, object]]) -> Iterator[tuple[object, Finding]]:
    """Yield the functions that the program has put in libraries, which C may be the one to call."""
    for slot, value in found:
        is_own = type(value) is FunctionType and scope.is_own_code(value)
        if is_own and not slot.cured_by and "<" in getattr(value, "__qualname__", ""):
            yield value, slot.finding
