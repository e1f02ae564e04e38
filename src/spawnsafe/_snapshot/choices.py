"""What the program has told spawnsafe, or the system, about its workers. Workers inherit it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from .. import _lifetime

STARTED = time.time()

# By (module, global): True for one that always travels, False for one that never does.
overrides: dict[tuple[str, str], bool] = {}
setups: list[Callable[[], object]] = []
adapters: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {}
# The keywords of each call of `os.register_at_fork` that named a function of the user's.
fork_hooks: list[dict[str, Callable[[], object]]] = []
dll_folders: list[str] = []
listener: Callable[[Any], None] | None = None  # For the next snapshot's manifest. It stays here.


def export() -> tuple[Any, ...]:
    """Return all that workers inherit."""
    return dict(overrides), list(setups), dict(adapters), list(fork_hooks), list(dll_folders)


def adopt(exported: tuple[Any, ...]) -> None:
    """Replace that with the parent's."""
    overrides.clear()
    adapters.clear()
    overrides.update(exported[0])
    adapters.update(exported[2])
    setups[:], fork_hooks[:], dll_folders[:] = exported[1], exported[3], exported[4]


_lifetime.at_end(lambda: adopt(({}, [], {}, [], [])))


def run_fork_hooks(moment: str) -> None:
    """Run the hooks for "before", "after_in_parent" or "after_in_child", as a fork would."""
    for hooks in fork_hooks[::-1] if moment == "before" else fork_hooks[:]:
        try:
            if moment in hooks:
                hooks[moment]()
        except Exception:  # Fork reports these and goes on.
            import traceback

            traceback.print_exc()
