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

from .. import _adapters, _install, _patches
from .._check import settings
from .._cpython import collector, kinds, layout
from .._cpython.warning_filters import no_warnings
from .._guards import starts
from .._libraries import denials
from .._pickling import horizon
from .._snapshot import choices, observers
from . import comparison, picture

RESULTS = ".result"
_numbers = itertools.count()


@functools.cache
def begin(folder: str) -> None:
    """Do so for every worker that this process starts from a snapshot."""

    def observe(start: Callable[[Any], Any], process: Any) -> Any:
        check = _Check(os.path.join(folder, f"{os.getpid()}-{next(_numbers)}"))
        take_picture = functools.partial(check.take_picture, process)
        observers.of_snapshots.append(take_picture)
        try:
            with starts.escorted(process, check):
                return start(process)
        finally:
            observers.of_snapshots.remove(take_picture)

    def attach() -> None:
        starts.observers.append(observe)
        _patches.on_undo(lambda: starts.observers.remove(observe))

    _install.keep_patched(attach)


class _Check:
    """It travels with a snapshot, and so knows in a worker which picture is its parent's."""

    def __init__(self, file: str) -> None:
        self._file = file

    def take_picture(self, process: object, _account: observers.Account) -> None:
        with no_warnings():
            taken = picture.take(_other_roots(process).items(), _exemptions())
        with io.FileIO(self._file, "w") as file:  # The program may have mocked open().
            file.write(marshal.dumps(taken))

    @contextlib.contextmanager
    def __call__(self, process: object) -> Iterator[None]:
        begin(os.path.dirname(self._file))
        if os.path.exists(self._file):  # If not, this worker has started in a stock way.
            self._compare(process)
        yield

    def _compare(self, process: object) -> None:
        horizon.load_deferred(None)
        _adapters.load()
        with io.FileIO(self._file) as file, collector.paused():
            roots, nodes = marshal.loads(file.readall())
        with no_warnings(), collector.paused(), layout.remembering():
            found = list(comparison.differences(roots, nodes, _other_roots(process), _exemptions()))
        with io.FileIO(f"{self._file}-{os.getpid()}{RESULTS}", "a") as file:
            file.write(json.dumps([len(nodes), found]).encode() + b"\n")


def _exemptions() -> picture.Exemptions:
    excluded = [path for path, travels in choices.library_overrides.items() if not travels]
    excluded += (".".join(name) for name, travels in choices.overrides.items() if not travels)
    return picture.Exemptions({*denials.reasons, *excluded})


def _other_roots(process: object) -> dict[str, object]:
    """Return the worker's arguments, and the settings that libraries keep behind calls."""
    values = {one.name: repr(one.value()) for one in settings.ALL if one.is_loaded()}
    arguments = dict(kinds.direct_parts(process))
    return {"<settings>": values, "<the worker's>": arguments}
