"""threadpoolctl: the thread limits of BLAS and OpenMP."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..._compat.interpreter import no_warnings
from ..._libraries.paths import deny
from ..registry import register


@functools.lru_cache(maxsize=1)
def _thread_pools(_module_count: int) -> list[Any]:
    """Search the loaded C libraries. Slow, so cached until `_module_count` changes."""
    with no_warnings():
        return list(sys.modules["threadpoolctl"].ThreadpoolController().lib_controllers)


def _capture_thread_pools() -> list[tuple[str, int]]:
    return [(pool.filepath, pool.num_threads) for pool in _thread_pools(len(sys.modules))]


def _restore_thread_pools(limits: list[tuple[str, int]]) -> None:
    for pool in _thread_pools(len(sys.modules)):
        wanted = dict(limits).get(pool.filepath)
        if wanted not in (None, pool.num_threads):
            pool.set_num_threads(wanted)


register("threadpoolctl", _capture_thread_pools, _restore_thread_pools)
_RELOADED = "These cache loaded files, which a worker loads again on demand."
deny(_RELOADED, "threadpoolctl", "_CDLL_CACHE", "ThreadpoolController._system_libraries")
