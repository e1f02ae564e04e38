"""Holds what the program has told spawnsafe, or `os`, about its workers.

`_api` and `_install.patches` fill these in the parent. Each snapshot carries them (`export`), and
the worker takes them over (`adopt`), so that its own workers get them too.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

from .. import _state
from .._compat.records import NamedTuple

Hook = Callable[[], object]
Adapter = tuple[Callable[[], Any], Callable[[Any], object]]  # Its `capture` and its `restore`.

_PYTHONS_START = 0.03  # Seconds. No program has imported a library and written a file by then.
STARTED = _state.Value(time.time())  # A source file edited since may not match the running code.
is_from_start = _state.Value(False)  # Whether spawnsafe came on before any of the program had run.
has_other_hash_seed = _state.Value(False)  # Whether workers cannot be given this process's.
_began: _state.Value[float | None] = _state.Value(None)
# By (module, global): True after `keep`, and False after `exclude`.
overrides: dict[tuple[str, str], bool] = _state.container({}, _state.AT_SNAPSHOT_END)
# The same for libraries, by dotted name, such as "lib.options".
library_overrides: dict[str, bool] = _state.container({}, _state.AT_SNAPSHOT_END)
# From `register_adapter`.
adapters: dict[str, Adapter] = _state.container({}, _state.AT_SNAPSHOT_END)
# From `register_reader`: by class, its `capture` and its `reopen`.
readers: dict[type, tuple[Any, Any]] = _state.container({}, _state.AT_SNAPSHOT_END, _state.AT_EXIT)
setups: list[Hook] = _state.container([], _state.AT_SNAPSHOT_END)  # From `register_setup`.
# The keywords of each call of `os.register_at_fork` that a worker's imports will not repeat.
fork_hooks: list[dict[str, Hook]] = _state.container([], _state.AT_SNAPSHOT_END)
# From `os.add_dll_directory`.
dll_folders: list[str] = _state.container([], _state.AT_SNAPSHOT_END)
# By module, the line at which its top level stood in the parent, if it was still running.
top_level_at: dict[str, int] = _state.container({}, _state.AT_SNAPSHOT_END)

# Not inherited: the `after_in_child` hooks that libraries registered on import, by package.
library_fork_hooks: list[tuple[str, dict[str, Hook]]] = _state.container([])
# Not inherited: a function to call with each snapshot's `Manifest`.
manifest_listener: _state.Value[Callable[[Any], None] | None] = _state.Value(None)


class WorkerOptions(NamedTuple):
    """A copy of the variables that workers inherit."""

    started: float
    began: float
    overrides: dict[tuple[str, str], bool]
    library_overrides: dict[str, bool]
    adapters: dict[str, Adapter]
    readers: dict[type, tuple[Any, Any]]
    setups: list[Hook]
    fork_hooks: list[dict[str, Hook]]
    dll_folders: list[str]
    top_level_at: dict[str, int]


def began() -> float:
    """Return a time before which the program's statements have changed no file."""
    if _began.value is None:
        _began.value = STARTED.value
        if not is_from_start.value:
            from .._compat import process_age

            with contextlib.suppress(OSError):
                _began.value = min(STARTED.value, process_age.start_time() + _PYTHONS_START)
    return _began.value


def export(lines: dict[str, int]) -> WorkerOptions:
    tables = (overrides.copy(), library_overrides.copy(), adapters.copy(), readers.copy())
    lists = (setups[:], fork_hooks[:], dll_folders[:])
    return WorkerOptions(STARTED.value, began(), *tables, *lists, lines)


def adopt(parent: WorkerOptions) -> None:
    """Replace this process's options with its parent's."""
    STARTED.value, _began.value = parent.started, parent.began
    for table in (overrides, library_overrides, adapters, readers, top_level_at):
        table.clear()
    top_level_at.update(parent.top_level_at)
    overrides.update(parent.overrides)
    library_overrides.update(parent.library_overrides)
    adapters.update(parent.adapters)
    readers.update(parent.readers)
    setups[:], fork_hooks[:], dll_folders[:] = parent.setups, parent.fork_hooks, parent.dll_folders


def run_fork_hooks(moment: str) -> None:
    """Run the hooks for "before", "after_in_parent" or "after_in_child", as `os.fork` would."""
    for hooks in fork_hooks[::-1] if moment == "before" else fork_hooks[:]:
        try:
            if moment in hooks:
                hooks[moment]()
        except Exception:  # `os.fork` reports such an error and goes on.
            import traceback

            traceback.print_exc()


def run_setups() -> None:
    for setup in setups:
        setup()
