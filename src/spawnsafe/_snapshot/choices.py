"""What the program has told spawnsafe, or the system, about its workers. Workers inherit it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from .. import _lifetime

STARTED = time.time()

# By (module, global): True for one that always travels, False for one that never does.
overrides: dict[tuple[str, str], bool] = {}
library_overrides: dict[str, bool] = {}  # The same, by a path in a library.
setups: list[Callable[[], object]] = []
adapters: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {}
# The keywords of each call of `os.register_at_fork` that no import will make again.
fork_hooks: list[dict[str, Callable[[], object]]] = []
# The `after_in_child` hooks that libraries' imports have registered here, with their packages.
library_fork_hooks: list[tuple[str, Callable[[], object]]] = []
dll_folders: list[str] = []
listener: Callable[[Any], None] | None = None  # For the next snapshot's manifest. It stays here.


def export() -> tuple[Any, ...]:
    """Return all that workers inherit."""
    tables = (overrides, library_overrides, adapters, setups, fork_hooks, dll_folders)
    return (STARTED, *(table.copy() for table in tables))


def adopt(exported: tuple[Any, ...]) -> None:
    """Replace that with the parent's."""
    global STARTED
    STARTED, *tables, setups[:], fork_hooks[:], dll_folders[:] = exported
    own: list[Any] = [overrides, library_overrides, adapters]
    for table, contents in zip(own, tables, strict=True):
        table.clear()
        table.update(contents)


_lifetime.at_end(lambda: adopt((STARTED, {}, {}, {}, [], [], [])))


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
