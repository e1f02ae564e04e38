"""Turns what the program has changed in libraries into what a worker is to be watched for."""

from __future__ import annotations

import functools
import itertools
import re
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from .._compat import layout, pools
from .._compat.layout import SCALARS
from .._inspect import bytecode, graph
from .._inspect.ownership import (
    defining_module,
    functions_in,
    is_definition,
    is_user_object,
    recorded_late,
)
from .._libraries import importing, paths, storage
from .._libraries.baseline import Entry
from .._pickling.pickler import Classifier
from .._snapshot import late_record, library_changes
from .._snapshot.headers import path_of_global
from .._snapshot.program import Program
from . import baseline, findings, fingerprints, origins, rewrites, scope, settings
from .findings import NOWHERE, Changed, Code, Finding, Rewrite, Slot
from .fingerprints import ABSENT, KEY, Difference

# SECTION: Turns what has changed in the program's modules into what a worker is to be watched for.


def changed_in_program(kind: str | None, sent: set[int]) -> Iterator[Slot]:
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
            findings.TOUCH if is_absent else findings.READ,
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
        is_attribute = step[0] == graph.ATTRIBUTE and step != fingerprints.CURRENT
        if is_attribute and fingerprints.is_libraries_own(type(holder)):
            return one.route[:place]
    return ()


def _spell(module: str, route: graph.Route) -> str:
    return path_of_global(module, route[0][1]) + graph.format_route(route[1:])


def _value_of(one: Difference) -> Any:
    if len(one.route) == 1:
        return one.holders[0].get(one.route[0][1])
    return dict(fingerprints.parts_of(one.holders[-1])).get(one.route[-1])


def _finding(kind: str | None, module: str, one: Difference, path: str) -> Finding:
    value, name = _value_of(one), one.route[0][1]
    is_alike = one.now == one.fresh
    values = (one.now or ABSENT, (one.fresh or ABSENT) + ", with other contents" * is_alike)
    site = origins.of_change([key for _, key in one.route if type(key) is str])
    code, rewrite = Code.GLOBAL, _rewrite(kind, module, one)
    if one.route[-1] == fingerprints.SUBCLASSES:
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
    return Finding(code.value, site, path, findings.differs(path), rewrite, values)


def _rewrite(kind: str | None, module: str, one: Difference) -> Rewrite:
    plain = (graph.ATTRIBUTE, KEY, graph.ITEM)
    steps = itertools.takewhile(
        lambda step: step[0] in plain and str(step[1])[:2] != "__", one.route
    )
    route = tuple(step for step in steps if step != fingerprints.CURRENT)
    target = _spell(module, route)
    if one.route[-1] == fingerprints.CURRENT:
        return rewrites.for_state(kind, f"{target}.set(value)", f"{target}.get()")
    if route[-1][0] == KEY:
        target = _spell(module, route[:-1])
        first = f"{target}.clear()" if one.now is None else ""
        first = f"import {module}\n    {first}".strip() if module != "__main__" else first
        return rewrites.for_state(kind, f"{target}.update(value)", f"dict({target})", first)
    first = f"import {module}" if module != "__main__" else f"global {target}" * (len(route) == 1)
    return rewrites.for_state(kind, f"{target} = value", target, first)


_SEEDING_TORCH = {"manual_seed", "seed_everything", "set_seed"}
_SETTER = re.compile(
    r"(^|_)(set|register|add|enable|disable|use|config|(re)?configure|update|install|define|allow)"
    r"(_|$)|^(set|register|add|enable|disable)[A-Z]"
)
_MOST_PARTS = 64


def changed_in_libraries(kind: str | None, program: Program) -> Iterator[tuple[Slot, object]]:
    """Yield the places in libraries that the program has changed, each with what it holds."""
    importing.catch_up()
    classifier = Classifier(program.code_names.assigns)
    extra = late_record.differences(program, classifier) if recorded_late else []
    reported_as_settings = {setting.stored_in for setting in settings.ALL}
    for changed in library_changes.changed_globals(extra):
        if changed.name in reported_as_settings:
            continue
        for entry, edit in changed.differences:
            path = paths.path_of(entry.obj)
            if path is None or not entry.storage.leads_on:
                continue
            keys, values = baseline.contents_of(entry)
            if edit.items is not None:
                added = set(map(id, edit.items)).symmetric_difference(map(id, values))
                name = path[-1][1] if path[1:] else ""
                if added and (_holds_users(edit.items, classifier) or name in program.named):
                    shown = (fingerprints.show(edit.items), fingerprints.show(list(values)))
                    yield _in_library(kind, path[:-1], (graph.ATTRIBUTE, name), shown, added), None
            before = dict(zip(map(storage.identity, keys), values, strict=False))
            for key, value in edit.assigned:
                old = before.get(storage.identity(key), storage.Empty)
                if not _are_same(old, value) and _is_programs_doing(
                    entry, (key, value), program, classifier
                ):
                    shown = (
                        fingerprints.show(value),
                        ABSENT if old is storage.Empty else fingerprints.show(old),
                    )
                    step = (graph.ATTRIBUTE if entry.storage.form == ".{}" else KEY, key)
                    yield _in_library(kind, path, step, shown, {id(value)}), value


def _holds_users(values: list[Any], classifier: Classifier) -> bool:
    parts = graph.breadth_first(values, classifier.is_boundary, _MOST_PARTS)
    return any(id(type(part)) not in SCALARS and is_user_object(part) for _, part in parts)


def _are_same(one: object, other: object) -> bool:
    return one is other or (graph.is_plain(one) and graph.is_plain(other) and one == other)


def _is_programs_doing(
    entry: Entry, pair: tuple[Any, Any], program: Program, classifier: Classifier
) -> bool:
    """A snapshot may as well carry what a library has changed by itself, but that is no finding."""
    key, value = pair
    is_attribute = entry.storage.form == ".{}"
    if type(key) is str and is_attribute and program.code_names.assigns(key):
        return True
    is_stand_in = type(value) is functools.partial or defining_module(value) == "unittest.mock"
    if is_stand_in or _holds_users([key, value], classifier):
        return True
    if type(key) is not str:
        return False
    if not is_attribute:
        return any(key == text or text.endswith(f".{key}") for text in program.strings)
    if entry.storage is storage.GLOBALS:
        namespaces, assigns = [entry.obj], bytecode.rebound
    else:
        cls = entry.obj if entry.storage is storage.CLASS else type(entry.obj)
        home = paths.follow((paths.module_of(entry.obj, paths.links_to(entry.obj)),))
        namespaces = [home, *map(layout.class_dict, cls.__mro__)]
        assigns = bytecode.assigned_attributes
    called = (f for one in namespaces for f in functions_in(one) if f.__name__ in program.named)
    return any(_SETTER.search(f.__name__) and key in assigns(f.__code__) for f in called)


def _in_library(
    kind: str | None,
    start: tuple[Any, ...],
    step: graph.Step,
    shown: tuple[str, str],
    ids: set[int],
) -> Slot:
    key = step[1] if id(type(step[1])) in SCALARS else fingerprints.show(step[1])
    path = paths.format_path(start) + graph.format_route(((step[0], key),))
    is_entry = step[0] == KEY
    code = Code.REGISTRY if is_entry and shown[1] == ABSENT else Code.LIBRARY_SETTING
    site = origins.of_change(
        [word for word in (start[-1][1] if start[1:] else start[0], key) if type(word) is str]
    )
    rewrite = rewrites.for_state(kind, origins.statement_at(site) or "...", None)
    finding = Finding(code.value, site, path, findings.differs(path), rewrite, shown, subject=path)
    makers = set().union(*(baseline.makers.get(one, ()) for one in ids))
    return Slot(
        finding,
        findings.READ,
        start,
        (step,),
        cured_by=baseline.importers(makers),
        is_in_library=True,
        is_assigned=not is_entry and origins.is_assigned(key),
    )


def changed_settings(kind: str | None, program: Program) -> Iterator[Changed]:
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
        return kind != pools.LOADER and getattr(generator, "_seed_seq", None) is None
    if setting.name == settings.TORCH_STREAM:
        return kind != pools.LOADER and not _SEEDING_TORCH.isdisjoint(program.named)
    return True


def patches(found: list[tuple[Slot, object]]) -> Iterator[tuple[object, Finding]]:
    """Yield the functions that the program has put in libraries, which C may be the one to call."""
    for slot, value in found:
        is_own = type(value) is FunctionType and scope.is_own_code(value)
        if is_own and not slot.cured_by and "<" in getattr(value, "__qualname__", ""):
            yield value, slot.finding
