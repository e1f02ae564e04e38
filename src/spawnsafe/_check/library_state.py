"""Turns what the program has changed in libraries into what a worker is to be watched for."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from .._cpython import bytecode, kinds, layout
from .._cpython.layout import SCALARS
from .._libraries import importing, paths, storage
from .._libraries.baseline import Entry
from .._libraries.classification import functions_in, home_of, is_users
from .._libraries.packages import recorded_late
from .._pickling import graph
from .._pickling.survey import Survey
from .._snapshot import late_record, library_changes
from .._snapshot.program import Program
from . import baseline, origins, outlines, rewrites, scope, settings, watches
from .findings import Code, Finding
from .outlines import ABSENT, KEY
from .watches import Changed, Slot

_SEEDING_TORCH = {"manual_seed", "seed_everything", "set_seed"}
_SETTER = re.compile(
    r"(^|_)(set|register|add|enable|disable|use|config|(re)?configure|update|install|define|allow)"
    r"(_|$)|^(set|register|add|enable|disable)[A-Z]"
)
_MOST_PARTS = 64


def slots(kind: str | None, program: Program) -> Iterator[tuple[Slot, object]]:
    """Yield the places in libraries that the program has changed, each with what it holds."""
    importing.catch_up()
    survey = Survey(program.vocabulary.assigns)
    extra = late_record.differences(program, survey) if recorded_late else []
    for changed in library_changes.changed_globals(extra):
        for entry, edit in changed.differences:
            path = paths.path_of(entry.obj)
            if path is None or not entry.storage.leads_on:
                continue
            keys, values = baseline.contents_of(entry)
            if edit.items is not None:
                added = set(map(id, edit.items)).symmetric_difference(map(id, values))
                name = path[-1][1] if path[1:] else ""
                if added and (_holds_users(edit.items, survey) or name in program.named):
                    shown = (outlines.show(edit.items), outlines.show(list(values)))
                    yield _in_library(kind, path[:-1], (graph.ATTRIBUTE, name), shown, added), None
            before = dict(zip(map(storage.identity, keys), values, strict=False))
            for key, value in edit.assigned:
                old = before.get(storage.identity(key), storage.Empty)
                if not _are_same(old, value) and _is_programs_doing(
                    entry, (key, value), program, survey
                ):
                    shown = (
                        outlines.show(value),
                        ABSENT if old is storage.Empty else outlines.show(old),
                    )
                    step = (graph.ATTRIBUTE if entry.storage.form == ".{}" else KEY, key)
                    yield _in_library(kind, path, step, shown, {id(value)}), value


def _holds_users(values: list[Any], survey: Survey) -> bool:
    parts = graph.nearby(values, survey.is_shut, _MOST_PARTS)
    return any(id(type(part)) not in SCALARS and is_users(part) for _, part in parts)


def _are_same(one: object, other: object) -> bool:
    return one is other or (graph.is_plain(one) and graph.is_plain(other) and one == other)


def _is_programs_doing(
    entry: Entry, pair: tuple[Any, Any], program: Program, survey: Survey
) -> bool:
    """A snapshot may as well carry what a library has changed by itself, but that is no finding."""
    key, value = pair
    is_attribute = entry.storage.form == ".{}"
    if type(key) is str and is_attribute and program.vocabulary.assigns(key):
        return True
    is_stand_in = type(value) is functools.partial or home_of(value) == "unittest.mock"
    if is_stand_in or _holds_users([key, value], survey):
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
    key = step[1] if id(type(step[1])) in SCALARS else outlines.show(step[1])
    path = paths.spell(start) + graph.spell(((step[0], key),))
    is_entry = step[0] == KEY
    code = Code.REGISTRY if is_entry and shown[1] == ABSENT else Code.LIBRARY_SETTING
    site = origins.of_change(
        [word for word in (start[-1][1] if start[1:] else start[0], key) if type(word) is str]
    )
    rewrite = rewrites.for_state(kind, origins.statement_at(site) or "...", None)
    finding = Finding(code.value, site, path, watches.differs(path), rewrite, shown, subject=path)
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
