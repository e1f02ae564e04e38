"""The contexts that `spawnsafe.get_context()` returns.

They work without `install()`, so `ForkingPickler` may be unpatched. Their queues and pipes send
lambdas and local classes by wrapping each message in an `Envelope`.
"""

from __future__ import annotations

import functools
from multiprocessing import connection, context, process, queues, reduction
from typing import Any

from .._compat import imports, mp, pools, requirements
from .._messages.sending import Envelope
from .._supervision.attach import launch
from .context import StartMethodName, start

requirements.check_python()


def _enveloped(obj: object, role: str | None = None) -> object:
    pickler = reduction.ForkingPickler  # After `install()`, it sends code by value itself.
    return obj if hasattr(pickler, "reducer_override") else Envelope(obj, pickler, role)


class _SendMixin:
    def send(self, obj: object) -> None:
        super().send(_enveloped(obj))  # type: ignore[misc]

    def __reduce__(self) -> Any:
        stock_class = type(self).__mro__[2]  # After the class itself and this mixin.
        return mp.registered_reducers()[stock_class](self)


class Connection(_SendMixin, connection.Connection):  # type: ignore[type-arg,unused-ignore]
    """A connection that can send lambdas and local classes."""


class PipeConnection(_SendMixin, getattr(connection, "PipeConnection", connection.Connection)):  # type: ignore[misc]
    """The same, for Windows' pipes."""


def _upgrade(end: Any) -> Any:
    """Give a stock connection our `send`, by changing its class in place."""
    end.__class__ = Connection if type(end) is connection.Connection else PipeConnection
    return end


class _PutMixin:
    _role: str | None = "queue"

    def put(self, obj: object, *args: Any, **kwargs: Any) -> None:
        super().put(_enveloped(obj, self._role), *args, **kwargs)  # type: ignore[misc]


class Queue(_PutMixin, queues.Queue):  # type: ignore[type-arg]
    """A `Queue` that can carry lambdas and local classes."""


class JoinableQueue(_PutMixin, queues.JoinableQueue):  # type: ignore[type-arg]
    """A `JoinableQueue` that can carry lambdas and local classes."""


if mp.semaphores_lack_values():
    from .._compat import counted_queues

    for _class in (Queue, JoinableQueue):
        _class.__init__ = counted_queues.wrap_init(_class.__init__)  # type: ignore[method-assign]


class SimpleQueue(_PutMixin, queues.SimpleQueue):  # type: ignore[type-arg]
    """A `SimpleQueue` that can carry lambdas and local classes."""

    _role = None  # `put` itself pickles, with no feeder thread, so an error reaches the caller.

    def __init__(self, *, ctx: Any) -> None:
        super().__init__(ctx=ctx)
        _upgrade(pools.queue_ends(self).writer)  # An unguarded Pool writes its tasks to this.


def _start(method: str, installed: str, worker: Any) -> object:
    imports.restore_own_modules()
    return launch(functools.partial(start, method, installed), worker)


class Context(context.BaseContext):
    def Pipe(self, duplex: bool = True) -> Any:
        return tuple(map(_upgrade, connection.Pipe(duplex)))

    def Queue(self, maxsize: int = 0) -> Any:
        return Queue(maxsize, ctx=self)

    def JoinableQueue(self, maxsize: int = 0) -> Any:
        return JoinableQueue(maxsize, ctx=self)

    def SimpleQueue(self) -> Any:
        return SimpleQueue(ctx=self)


class SpawnProcess(process.BaseProcess):
    _start_method = None
    _Popen = staticmethod(functools.partial(_start, "spawn", "spawn"))


class ForkServerProcess(SpawnProcess):
    _Popen = staticmethod(functools.partial(_start, "forkserver", "forkserver"))


class SpawnContext(Context):
    """Starts each worker in a fresh interpreter."""

    _name = StartMethodName("spawn")
    Process = SpawnProcess


class ForkServerContext(Context):
    """Forks each worker from a fork server that has imported the libraries."""

    _name = StartMethodName("forkserver")
    Process = ForkServerProcess


CONTEXTS = {"spawn": SpawnContext(), "forkserver": ForkServerContext()}
