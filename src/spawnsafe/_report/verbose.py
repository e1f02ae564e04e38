"""`run --verbose`: says, in parent and worker, what each start carried and how long it took."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .. import _install
from .._compat import monkeypatch
from .._inspect import names
from .._inspect.ownership import package_of
from .._snapshot import reporting
from .._snapshot.headers import path_of_global
from .._snapshot.reporting import print_verbose
from .._supervision import attach

if TYPE_CHECKING:
    from .._snapshot.capture import SnapshotSummary

_MAX_LISTED = 40


def begin() -> None:
    """Describe every start from now on, in this process and in its workers."""
    if not reporting.is_verbose.value:
        reporting.is_verbose.value = True
        _install.keep_patched(_attach)


def _attach() -> None:
    attach.observers.append(_observe)
    monkeypatch.on_undo(lambda: attach.observers.remove(_observe))


def _observe(start: Callable[[Any], Any], process: Any) -> Any:
    from .._snapshot import capture  # Late, or it would count in each worker's time to load.

    if _print_summary not in capture.snapshot_observers:
        capture.snapshot_observers.append(_print_summary)
    began = perf_counter()
    with attach.with_worker_hook(process, _print_ready):
        popen = start(process)
    way = getattr(
        popen, "how_started", f"by stock {getattr(popen, 'method', 'means')}, with no snapshot"
    )
    if reason := getattr(popen, "why_not_forked", None):
        way += f", and not by real fork, since {reason}"
    seconds = perf_counter() - began
    print_verbose(f"worker {popen.pid} started {way}; the parent waited {seconds:.3f} s")
    return popen


@contextlib.contextmanager
def _print_ready(_process: object) -> Iterator[None]:
    begin()
    if reporting.stages:
        spent = ", ".join(f"{seconds:.3f} s {stage}" for stage, seconds in reporting.stages.items())
        print_verbose(f"worker {os.getpid()} is ready, after {spent}")
        reporting.stages.clear()
    yield


def _print_summary(summary: SnapshotSummary) -> None:
    heading = f"snapshot of {summary.size / 1e6:,.2f} MB, taken in {summary.seconds:.3f} s"
    lines = (f"  {title}: {_list_first(items)}" for title, items in _sections(summary) if items)
    print_verbose("\n".join([heading, *lines]))


def _sections(summary: SnapshotSummary) -> Iterator[tuple[str, list[str]]]:
    program, header = summary.program, summary.header
    yield "modules sent by value", list(program.modules)
    yield "imported by workers", _packages(module.name for module in header.imports)
    late = header.late.imports if header.late else []
    yield "imported on first use", [module.name for module in late]
    carried = collections.defaultdict(list)
    for patch in summary.libraries.patches:
        carried[patch.module.partition(".")[0]].append(patch.name)
    for call in summary.libraries.calls:
        carried[call.module.partition(".")[0]].append(f"a call of {call.module}.{call.name}")
    yield from ((f"carried of {package}", paths) for package, paths in sorted(carried.items()))
    yield "settings carried by adapters", _packages(summary.adapted)
    yield "withheld, or in doubt", [loss.path for loss in summary.losses]
    pruned: list[str] = []
    for module, namespace in program.globals.items():
        pruned += (path_of_global(module, k) for k in namespace if k not in header.names[module])
    yield "pruned or excluded", pruned
    types = (names.describe(type(uncarried.obj)) for uncarried in summary.uncarried)
    yield "left behind", list(dict.fromkeys(types))
    yield "run again", [f"{rerun.module} line {n}" for rerun in header.reruns for n in rerun.lines]


def _packages(modules: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(package_of(name) or "the standard library" for name in modules))


def _list_first(items: list[str]) -> str:
    rest = len(items) - _MAX_LISTED
    return ", ".join(items[:_MAX_LISTED]) + (f", and {rest} more" if rest > 0 else "")
