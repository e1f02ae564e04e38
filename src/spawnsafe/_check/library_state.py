"""Turns what the program has changed in libraries into what a worker is to be watched for."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from .._cpython import bytecode, kinds
from .._libraries import index, ledger
from .._libraries.places import SCALARS, Place
from .._ownership import namespace_of
from .._pickling import graph
from .._pickling.survey import Survey
from .._snapshot import changes, signs
from .._snapshot.program import Program
from . import baseline, origins, outlines, rewrites, scope, settings, watches
from .findings import Code, Finding
from .outlines import ABSENT, KEY
from .watches import Changed, Slot

_SEEDING_TORCH = {"manual_seed", "seed_everything", "set_seed"}


def slots(kind: str | None, program: Program) -> Iterator[tuple[Slot, object]]:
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
                        outlines.show(before[key]) if key in before else ABSENT,
                    )
                    step = (graph.ATTRIBUTE if place.holds_attributes else KEY, key)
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
    is_entry = step[0] == KEY
    code = Code.REGISTRY if is_entry and shown[1] == ABSENT else Code.LIBRARY_SETTING
    site = origins.of_change([word for word in (start[-1], key) if type(word) is str])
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
