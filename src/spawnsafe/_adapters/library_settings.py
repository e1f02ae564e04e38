"""Settings of libraries that need no reducers: OpenCV, matplotlib, pyarrow, SciPy and tqdm."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._pickling.hooks import no_warnings
from . import register


def _capture_opencv() -> tuple[int, bool, bool]:
    cv2 = sys.modules["cv2"]
    return cv2.getNumThreads(), cv2.useOptimized(), cv2.ocl.useOpenCL()


def _restore_opencv(state: tuple[int, bool, bool]) -> None:
    cv2 = sys.modules["cv2"]
    if cv2.getNumThreads() != state[0]:
        cv2.setNumThreads(state[0])
    cv2.setUseOptimized(state[1])
    cv2.ocl.setUseOpenCL(state[2])


def _capture_matplotlib() -> dict[str, Any]:
    matplotlib = sys.modules["matplotlib"]
    # Through dict, since asking rcParams for the backend would make it choose one.
    current, original = dict.items(matplotlib.rcParams), dict(dict.items(matplotlib.rcParamsOrig))
    changed = {name: value for name, value in current if repr(value) != repr(original.get(name))}
    backend = dict(current)["backend"]
    changed.pop("backend", None)
    if isinstance(backend, str) and "inline" not in backend:
        changed["backend"] = backend
    return changed


def _restore_matplotlib(changed: dict[str, Any]) -> None:
    with no_warnings():
        sys.modules["matplotlib"].rcParams.update(changed)


def _mark_matplotlib() -> Callable[[], None]:
    settings = sys.modules["matplotlib"].rcParams
    before = dict(dict.items(settings))
    return lambda: dict.update(settings, before)


def _capture_special() -> object:
    return sys.modules["scipy.special"].geterr()


def _restore_special(actions: dict[str, str]) -> None:
    sys.modules["scipy.special"].seterr(**actions)


def _capture_arrow() -> tuple[int, int]:
    return sys.modules["pyarrow"].cpu_count(), sys.modules["pyarrow"].io_thread_count()


def _restore_arrow(state: tuple[int, int]) -> None:
    sys.modules["pyarrow"].set_cpu_count(state[0])
    sys.modules["pyarrow"].set_io_thread_count(state[1])


def _restore_bars(_state: object) -> None:
    """A bar of the parent's needs a lock. One of multiprocessing's would leak with the worker."""
    bars = sys.modules["tqdm.std"]
    bars.TqdmDefaultWriteLock.mp_lock = None
    bars.tqdm.set_lock(bars.TqdmDefaultWriteLock())


register("tqdm.std", lambda: None, _restore_bars)
register("cv2", _capture_opencv, _restore_opencv)
register("matplotlib", _capture_matplotlib, _restore_matplotlib, _mark_matplotlib)
register("scipy.special", _capture_special, _restore_special)
register("pyarrow", _capture_arrow, _restore_arrow)
