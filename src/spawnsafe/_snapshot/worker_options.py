"""What the program has told spawnsafe, or the system, about its workers. Workers inherit it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from .. import _state

STARTED = _state.Value(time.time())

# By (module, global): True for one that always travels, False for one that never does.
overrides: dict[tuple[str, str], bool] = _state.own({}, _state.AT_SNAPSHOT_END)
library_overrides: dict[str, bool] = _state.own(
    {}, _state.AT_SNAPSHOT_END
)  # The same, by a path in a library.
setups: list[Callable[[], object]] = _state.own([], _state.AT_SNAPSHOT_END)
adapters: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = _state.own(
    {}, _state.AT_SNAPSHOT_END
)
# The keywords of each call of `os.register_at_fork` that no import will make again.
fork_hooks: list[dict[str, Callable[[], object]]] = _state.own([], _state.AT_SNAPSHOT_END)
# The `after_in_child` hooks that libraries' imports have registered here, with their packages.
library_fork_hooks: list[tuple[str, Callable[[], object]]] = _state.own([])
dll_folders: list[str] = _state.own([], _state.AT_SNAPSHOT_END)
listener: _state.Value[Callable[[Any], None] | None] = _state.Value(
    None
)  # For the next snapshot's manifest. It stays here.


def export() -> tuple[Any, ...]:
    """Return all that workers inherit."""
    tables = (overrides, library_overrides, adapters, setups, fork_hooks, dll_folders)
    return (STARTED.value, *(table.copy() for table in tables))


def adopt(exported: tuple[Any, ...]) -> None:
    """Replace that with the parent's."""
    STARTED.value, *tables, setups[:], fork_hooks[:], dll_folders[:] = exported
    own: list[Any] = [overrides, library_overrides, adapters]
    for table, contents in zip(own, tables, strict=True):
        table.clear()
        table.update(contents)


def run_fork_hooks(moment: str) -> None:
    """Run the hooks for "before", "after_in_parent" or "after_in_child", as a fork would."""
    for hooks in fork_hooks[::-1] if moment == "before" else fork_hooks[:]:
        try:
            if moment in hooks:
                hooks[moment]()
        except Exception:  # Fork reports these and goes on.
            import traceback

            traceback.print_exc()


def run_setups() -> None:
    """Call the functions that were given to `register_setup`."""
    for setup in setups:
        setup()
