"""Runs the comparison at each start, through files in a folder that `run --verify` provides.

The parent writes its graph there as it takes a snapshot. Each worker appends a line of JSON to a
`RESULTS` file, just before its target runs: the count of objects, the differences, and the objects
and setters whose state in compiled code could not be compared.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import itertools
import json
import marshal
import os
from collections.abc import Callable, Iterator
from typing import Any

from .. import _adapters, _install
from .._adapters import stdlib_settings
from .._check import settings
from .._compat import interpreter, layout, monkeypatch, pools
from .._libraries import codec_tables, paths
from .._messages import peers
from .._snapshot import capture, worker_options
from .._supervision.attach import WORKER_HOOKS, observers, with_worker_hook
from . import comparison

RESULTS = ".result"


@functools.cache
def begin_verifying(folder: str) -> None:
    """Verify every worker that this process starts from a snapshot."""
    numbers = itertools.count()

    def observe(start: Callable[[Any], Any], process: Any) -> Any:
        verifier = _Verifier(os.path.join(folder, f"{os.getpid()}-{next(numbers)}"))
        write_graph = functools.partial(verifier.write_graph, process)
        capture.snapshot_observers.append(write_graph)
        try:
            with with_worker_hook(process, verifier):
                return start(process)
        finally:
            capture.snapshot_observers.remove(write_graph)

    def attach() -> None:
        observers.append(observe)
        monkeypatch.on_undo(lambda: observers.remove(observe))

    _install.keep_patched(attach)


class _Verifier:
    """A worker hook that travels with a snapshot, and names the file of the parent's graph."""

    def __init__(self, file: str) -> None:
        self._file = file

    def write_graph(self, process: object, summary: capture.SnapshotSummary) -> None:
        # A worker that is used again may have further libraries, whose settings do not count.
        names = {each.name for each in settings.ALL if each.is_loaded()}
        with interpreter.no_warnings():
            roots, nodes = comparison.record_graph(_extra_roots(process, names), _exemptions())
        setters = sorted({f"{call.module}.{call.name}" for call in summary.libraries.calls})
        rows = list(map(tuple, nodes))  # marshal takes no named tuples.
        with io.FileIO(self._file, "w") as file:  # The program may have mocked open().
            file.write(marshal.dumps((names, roots, rows, setters)))

    @contextlib.contextmanager
    def __call__(self, process: object) -> Iterator[None]:
        begin_verifying(os.path.dirname(self._file))
        if os.path.exists(self._file):  # If not, this worker has started in a stock way.
            self._compare(process)
        yield

    def _compare(self, process: object) -> None:
        peers.load_deferred.value(None)  # Load the part of the snapshot that waits for first use.
        _adapters.load()
        with io.FileIO(self._file) as file, interpreter.collector_paused():
            names, roots, rows, setters = marshal.loads(file.readall())
            nodes = list(map(comparison.Node._make, rows))
        with interpreter.no_warnings(), interpreter.collector_paused(), layout.caching_per_class():
            extra_roots = _extra_roots(process, names)
            found = list(comparison.differences(roots, nodes, extra_roots, _exemptions()))
            unseen = comparison.unseen_parts(roots, nodes)
        with io.FileIO(f"{self._file}-{os.getpid()}{RESULTS}", "a") as file:
            file.write(json.dumps([len(nodes), found, unseen, setters]).encode() + b"\n")


def _exemptions() -> comparison.Exemptions:
    overrides = worker_options.overrides
    excluded = [path for path, travels in worker_options.library_overrides.items() if not travels]
    excluded += [".".join(name) for name, travels in overrides.items() if not travels]
    return comparison.Exemptions({*paths.denied, *excluded, f"*.{WORKER_HOOKS}"})


def _extra_roots(process: object, names: set[str]) -> dict[str, object]:
    """Return the worker's arguments, and these of the settings that libraries keep behind calls."""
    wanted = (each for each in settings.ALL if each.name in names and each.is_loaded())
    values = {each.name: repr(each.value()) for each in wanted}
    values["the threads' stack size"] = repr(stdlib_settings.thread_stack_size())
    values["the collector's thresholds"] = repr(gc.get_threshold())
    return {
        "<settings>": values,
        "<codecs' error handlers>": codec_tables.error_handlers,
        "<the worker's>": dict(pools.target_and_arguments(process)),
    }
