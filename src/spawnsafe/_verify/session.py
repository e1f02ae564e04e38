"""Has each start leave a picture in a folder, and each worker the differences that it finds."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import json
import marshal
import os
from collections.abc import Callable, Iterator
from typing import Any

from .. import _adapters, _install
from .._check import settings
from .._compat import interpreter, layout, monkeypatch, pools
from .._compat.interpreter import no_warnings
from .._libraries import paths
from .._messages import peers
from .._snapshot import capture, worker_options
from .._supervision.attach import observers, with_worker_hook
from . import comparison

RESULTS = ".result"
_numbers = itertools.count()


@functools.cache
def begin_verifying(folder: str) -> None:
    """Do so for every worker that this process starts from a snapshot."""

    def observe(start: Callable[[Any], Any], process: Any) -> Any:
        check = _Check(os.path.join(folder, f"{os.getpid()}-{next(_numbers)}"))
        take_picture = functools.partial(check.take_picture, process)
        capture.snapshot_observers.append(take_picture)
        try:
            with with_worker_hook(process, check):
                return start(process)
        finally:
            capture.snapshot_observers.remove(take_picture)

    def attach() -> None:
        observers.append(observe)
        monkeypatch.on_undo(lambda: observers.remove(observe))

    _install.keep_patched(attach)


class _Check:
    """It travels with a snapshot, and so knows in a worker which picture is its parent's."""

    def __init__(self, file: str) -> None:
        self._file = file

    def take_picture(self, process: object, _account: capture.SnapshotSummary) -> None:
        with no_warnings():
            taken = comparison.take(_other_roots(process).items(), _exemptions())
        with io.FileIO(self._file, "w") as file:  # The program may have mocked open().
            file.write(marshal.dumps(taken))

    @contextlib.contextmanager
    def __call__(self, process: object) -> Iterator[None]:
        begin_verifying(os.path.dirname(self._file))
        if os.path.exists(self._file):  # If not, this worker has started in a stock way.
            self._compare(process)
        yield

    def _compare(self, process: object) -> None:
        peers.load_deferred.value(None)
        _adapters.load()
        with io.FileIO(self._file) as file, interpreter.collector_paused():
            roots, nodes = marshal.loads(file.readall())
        with no_warnings(), interpreter.collector_paused(), layout.caching_per_class():
            found = list(comparison.differences(roots, nodes, _other_roots(process), _exemptions()))
        with io.FileIO(f"{self._file}-{os.getpid()}{RESULTS}", "a") as file:
            file.write(json.dumps([len(nodes), found]).encode() + b"\n")


def _exemptions() -> comparison.Exemptions:
    excluded = [path for path, travels in worker_options.library_overrides.items() if not travels]
    excluded += (
        ".".join(name) for name, travels in worker_options.overrides.items() if not travels
    )
    return comparison.Exemptions({*paths.denied, *excluded})


def _other_roots(process: object) -> dict[str, object]:
    """Return the worker's arguments, and the settings that libraries keep behind calls."""
    values = {one.name: repr(one.value()) for one in settings.ALL if one.is_loaded()}
    arguments = dict(pools.target_and_arguments(process))
    return {"<settings>": values, "<the worker's>": arguments}
