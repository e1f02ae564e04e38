"""Looks at one process as it starts."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .._compat import mp, pools
from .._compat.interpreter import no_warnings
from .._inspect import source_files
from .._snapshot.program import Program
from . import baseline, changed_state, forks, imports, pickling, remade, scope
from .findings import Finding, Site, Slot, Watches


def inspect(
    process: Any,
    is_fresh: bool,
    site: Site,
    after: list[Callable[[Any], None]],
    report: Callable[[Finding], None],
) -> Watches | None:
    """Report what is certain. Return what depends on the worker, unless spawn was asked for."""
    kind, unguarded = pools.worker_type_of(process), imports.missing()
    has_dill = mp.package_of(process) != mp.PACKAGES[0]
    survey = pickling.Survey([] if has_dill else pickling.parts_of(process))
    for finding in (*forks.pending, *filter(None, [unguarded])):
        report(finding)
    forks.pending.clear()
    for finding in (*survey.findings(), *pickling.too_many_tensors(survey)):
        report(finding.with_site("started", site))
    if kind is None and not pools.is_manager_server(process):
        after.append(pickling.watch(survey, site, report))
    if is_fresh:
        return None
    program, is_changed = Program(), unguarded is None and baseline.is_fixed.value
    with no_warnings():
        watched = _watches(kind, survey, program, is_changed=is_changed)
    watched.settings.extend(changed_state.changed_settings(kind, program) if is_changed else ())
    return watched


def _watches(
    kind: str | None, survey: pickling.Survey, program: Program, *, is_changed: bool
) -> Watches:
    """`is_changed` says that the program has done more than a worker's import would."""
    modules = {*baseline.early, *survey.modules()}
    extras = list(pickling.tensor_extras(survey))
    watched = Watches(
        modules,
        [*pickling.dropped_attributes(survey), *pickling.identities(survey)],
        [],
        list(pickling.memory(survey)),
        [(hook, finding) for slot, hook, finding in extras if slot is None],
        [],
        [],
        hashes=os.environ.get("PYTHONHASHSEED", "") in ("", "random") and _calls_hash(),
    )
    watched.slots.extend(slot for slot, _, _ in extras if slot is not None)
    changed: list[Slot] = []
    if is_changed:
        changed = list(changed_state.changed_in_program(kind, survey.sent))
        in_libraries = list(changed_state.changed_in_libraries(kind, program))
        watched.slots.extend([*changed, *(slot for slot, _ in in_libraries)])
        watched.calls.extend(changed_state.patches(in_libraries))
        watched.imports.extend(remade.effects(kind))
        watched.draws.extend(remade.seeds(kind, modules))
    replaced = {(slot.start, slot.route) for slot in changed}
    again = remade.globals_(kind, survey.sent)
    watched.slots.extend(slot for slot in again if (slot.start, slot.route) not in replaced)
    if pickling.carries_own_globals(survey):
        watched.slots[:] = [slot for slot in watched.slots if slot.start[0] != "__main__"]
    return watched


def _calls_hash() -> bool:
    files = (
        source_files.file(str(namespace.get("__file__")))
        for namespace in scope.own_modules().values()
    )
    return any("hash(" in line for source in files for line in source.lines)
