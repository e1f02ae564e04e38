"""Makes `multiprocessing.Queue` work on macOS as it does on Linux.

A `Queue` counts its free places in a semaphore. On macOS a semaphore's value cannot be read, so
`qsize` raises (cpython#101094), and cannot start above 32,767, so a queue with no `maxsize` blocks
at that many items (cpython#119534). A `CountedSemaphore` keeps its value in shared memory instead.
Other platforms never import this module.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from .. import _state
from . import mp

_LINUX_LIMIT = 2**31 - 1  # Linux's SEM_VALUE_MAX, and so the size of a queue with no `maxsize`.
_HOLDER_IS_DEAD = 5.0  # Seconds. A living process holds a count's lock for microseconds.
_POLL_SECONDS = 0.005
# Their queues stay stock, and so as fast: nothing asks their size, and they hold few items.
_OWN_QUEUES = ("concurrent.futures.process", "torch.utils.data.dataloader")
# A count's memory is never freed: the heap would reuse it, while a worker may still have the queue.
_counts: list[object] = _state.container([])


class CountedSemaphore:
    """The part of `Semaphore`, and of its `_semlock`, that `Queue` and `JoinableQueue` use."""

    def __init__(self, context: Any, value: int) -> None:
        self._lock = context.Lock()
        self._count = context.RawValue("q", value)
        _counts.append(self._count)
        # Where the value fits a real semaphore, `acquire` waits on that. Otherwise it polls.
        fits = 0 < value <= mp.submodule(mp.package_of(context), "synchronize").SEM_VALUE_MAX
        self._real = context.BoundedSemaphore(value) if fits else None

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        if self._real is not None:
            return bool(self._real.acquire(block, timeout)) and self._add(-1)
        deadline = None if timeout is None else monotonic() + timeout
        while not self._add(-1):
            if not block or (deadline is not None and monotonic() >= deadline):
                return False
            sleep(_POLL_SECONDS)
        return True

    def release(self) -> None:
        self._add(1)
        if self._real is not None:
            self._real.release()

    def _add(self, step: int) -> bool:
        """Change the count, unless it would become negative. Return whether it was changed."""
        self._lock.acquire(timeout=_HOLDER_IS_DEAD)  # If this fails, we release for the holder.
        try:
            value = self._count.value + step
            if value >= 0:
                self._count.value = value
            return bool(value >= 0)
        finally:
            try:  # noqa: SIM105
                self._lock.release()
            except ValueError:  # Another process has released it for the same dead holder.
                pass

    @property
    def _semlock(self) -> CountedSemaphore:
        return self

    def get_value(self) -> int:
        return int(self._count.value)

    _get_value = get_value  # Before 3.14, `qsize` asks the `_semlock`.

    def _is_zero(self) -> bool:
        return not self._count.value


class _CountingContext:
    """Stands for a context in a queue's `__init__`, and gives it `CountedSemaphore`s."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self.Semaphore = self.BoundedSemaphore = functools.partial(CountedSemaphore, context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def wrap_init(stock: Callable[..., None]) -> Callable[..., None]:
    """Wrap the `__init__` of `Queue` or `JoinableQueue`."""

    @functools.wraps(stock)
    def __init__(self: object, maxsize: int = 0, *, ctx: Any) -> None:
        if _needs_count(ctx):
            maxsize, ctx = maxsize if maxsize > 0 else _LINUX_LIMIT, _CountingContext(ctx)
        stock(self, maxsize, ctx=ctx)

    return __init__


def _needs_count(context: object) -> bool:
    if type(context) is _CountingContext:  # `JoinableQueue.__init__` is calling `Queue.__init__`.
        return False
    if not mp.is_stock_or_ours(type(context).__module__):
        return False  # loky's workers, say, may be unable to load our class.
    frame = sys._getframe(1)
    while frame.f_back and mp.is_stock_or_ours(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return frame.f_globals.get("__name__") not in _OWN_QUEUES
