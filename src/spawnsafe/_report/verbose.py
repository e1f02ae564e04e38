"""`run --verbose`: says for each start what was carried, what was not, and how long it took."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import Any

from .. import _install
from .._compat import monkeypatch
from .._inspect import names
from .._inspect.ownership import package_of
from .._snapshot import capture, reporting
from .._snapshot.capture import SnapshotSummary
from .._snapshot.headers import path_of_global
from .._snapshot.reporting import print_verbose
from .._supervision import attach

_MOST_NAMED = 40


def begin() -> None:
    """Do so from now on, in this process and its workers."""
    if not reporting.is_verbose.value:
        reporting.is_verbose.value = True
        capture.snapshot_observers.append(_describe)
        _install.keep_patched(_attach)


def _attach() -> None:
    attach.observers.append(_observe)
    monkeypatch.on_undo(lambda: attach.observers.remove(_observe))


def _observe(start: Callable[[Any], Any], process: Any) -> Any:
    began = perf_counter()
    with attach.with_worker_hook(process, _in_worker):
        popen = start(process)
    way = getattr(popen, "way", f"by stock {getattr(popen, 'method', 'means')}, with no snapshot")
    print_verbose(
        f"worker {popen.pid} started {way}; the parent waited {perf_counter() - began:.3f} s"
    )
    return popen


@contextlib.contextmanager
def _in_worker(_process: object) -> Iterator[None]:
    begin()
    if reporting.stages:
        spent = ", ".join(f"{seconds:.3f} s {stage}" for stage, seconds in reporting.stages.items())
        print_verbose(f"worker {os.getpid()} is ready, after {spent}")
        reporting.stages.clear()
    yield


def _describe(account: SnapshotSummary) -> None:
    heading = f"snapshot of {account.size / 1e6:,.2f} MB, taken in {account.seconds:.3f} s"
    lines = (f"  {title}: {_some(items)}" for title, items in _sections(account) if items)
    print_verbose("\n".join([heading, *lines]))


def _sections(account: SnapshotSummary) -> Iterator[tuple[str, list[str]]]:
    program, header = account.program, account.header
    yield "modules sent by value", list(program.modules)
    yield "imported by workers", _packages(one.name for one in header.imports)
    late = header.late.imports if header.late else []
    yield "imported on first use", [one.name for one in late]
    carried = collections.defaultdict(list)
    for patch in account.libraries.patches:
        carried[patch.module.partition(".")[0]].append(patch.name)
    for call in account.libraries.calls:
        carried[call.module.partition(".")[0]].append(f"a call of {call.module}.{call.name}")
    yield from ((f"carried of {package}", paths) for package, paths in sorted(carried.items()))
    yield "settings carried by adapters", _packages(account.adapted)
    yield "withheld, or in doubt", [loss.path for loss in account.losses]
    yield (
        "pruned or excluded",
        [
            path_of_global(module, name)
            for module, namespace in program.globals.items()
            for name in namespace
            if name not in header.names[module]
        ],
    )
    yield (
        "left behind",
        list(dict.fromkeys(names.describe(type(leaf.obj)) for leaf in account.uncarried)),
    )
    yield "run again", [f"{one.module} line {line}" for one in header.reruns for line in one.lines]


def _packages(modules: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(package_of(name) or "the standard library" for name in modules))


def _some(items: list[str]) -> str:
    rest = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f", and {rest} more" if rest > 0 else "")
