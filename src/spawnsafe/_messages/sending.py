"""Wraps `ForkingPickler.dumps`, which every message goes through, so that failures are handled.

`install()` applies the wrappers here, in parent and workers; `get_context()` uses an `Envelope`.
A message's *role* says how its failure is described and reported: "task", "result", "queue" for an
item put on a queue, or None for anything else.
"""

from __future__ import annotations

import _thread
import functools
import io
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import _state
from .._compat import mp

# True in a process that prints to a notebook, whose output must arrive before its next message.
flushes_first = _state.Value(False)
# Set by `ids`, in a worker that must translate the `id()`s in a pickled message.
translate: _state.Value[Callable[[Any], Any] | None] = _state.Value(None, _state.AT_SNAPSHOT_END)


class _InProgress(_thread._local):
    """The message that `dump` is pickling in this thread, and its role.

    The role cannot be an argument of `dumps`, which programs replace with their own.
    """

    message: tuple[object, str | None] | None = None


_in_progress = _InProgress()


def guarded_dumps(pickler: type, *, ours: bool) -> Any:
    """Return a new `dumps` for a `ForkingPickler`. `ours` is false for `multiprocess`'s."""
    stock = next(vars(base)["dumps"] for base in pickler.__mro__ if "dumps" in vars(base))

    def dumps(cls: type, obj: object, *args: Any, **kwargs: Any) -> Any:
        if flushes_first.value:
            mp.flush_streams()
        try:
            message = stock.__get__(None, cls)(obj, *args, **kwargs)
        except (Exception, SystemExit) as error:
            from .send_errors import recover

            message = recover(cls, obj, error, role_of(obj, sys._getframe(1)), ours)
        return message if translate.value is None or not ours else translate.value(message)

    return classmethod(dumps)


def guarded_dump(stock: Callable[..., None]) -> Callable[..., None]:
    """Return a new `reduction.dump`, which stock spawn calls to send a `Process`."""

    @functools.wraps(stock)
    def dump(obj: object, file: Any, protocol: int | None = None) -> None:
        # On Windows this file is the worker's pipe, which must not get half of a pickle.
        buffer, forget_handles = io.BytesIO(), mp.mark_passed_handles()
        try:
            stock(obj, buffer, protocol)
        except Exception as error:
            from .send_errors import recover_start

            forget_handles()
            file.write(recover_start(obj, error))
        else:
            file.write(buffer.getbuffer())

    return dump


def dump(pickler: Any, obj: object, role: str | None) -> Any:
    """Return `pickler.dumps(obj)`, with the message's role on record for `role_of`."""
    outer = _in_progress.message
    _in_progress.message = (obj, role)
    try:
        return pickler.dumps(obj)
    finally:
        _in_progress.message = outer


def role_of(obj: object, caller: FrameType) -> str | None:
    """Return the role of a message that `caller` has passed to `ForkingPickler.dumps`."""
    message = _in_progress.message
    if message is not None and message[0] is obj:
        return message[1]
    from .._compat import pools

    return pools.feeder_role(caller, obj)


def with_code_by_value(pickler: Any) -> Any:
    """Return a `ForkingPickler` that sends code by value: a subclass, if it is not patched."""
    is_stock = getattr(pickler, "__module__", None) == "multiprocessing.reduction"
    return _subclass(pickler) if is_stock and not hasattr(pickler, "reducer_override") else pickler


@functools.cache
def _subclass(pickler: type) -> type:
    from .message_pickler import reducer_override

    body = {"reducer_override": reducer_override, "dumps": guarded_dumps(pickler, ours=True)}
    return type("Pickler", (pickler,), body)


class Envelope:
    """Loads as `obj`. Lets code go by value through a pickler that `install()` has not patched."""

    def __init__(self, obj: object, pickler: type, role: str | None = None) -> None:
        self._obj = obj
        self._pickler = pickler
        self._role = role

    def __reduce__(self) -> tuple[Any, ...]:
        pickler = with_code_by_value(self._pickler)
        return pickler.loads, (bytes(dump(pickler, self._obj, self._role)),)
