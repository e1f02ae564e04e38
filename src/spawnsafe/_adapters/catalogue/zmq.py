"""pyzmq: a worker gets a new context with the same options. Its sockets stay behind."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from ..._pickling.recipes import Attachments, Refusal
from ..._pickling.reopening import IN_WORKER, Reopening, reader, refuse_closed

_ZMQ_OPTIONS = ("IO_THREADS", "MAX_SOCKETS", "IPV6", "BLOCKY", "MAX_MSGSZ")


@reader("zmq.sugar.context.Context")
def _describe_context(context: Any, _attachments: Attachments) -> Reopening:
    zmq = sys.modules["zmq"]
    if context.closed:
        raise refuse_closed("a ZeroMQ context")
    if context._shadow:
        raise Refusal("It is a ZeroMQ context that shadows another.", IN_WORKER)
    options = {}
    for name in _ZMQ_OPTIONS:
        with contextlib.suppress(AttributeError, zmq.ZMQError):  # This libzmq lacks it.
            options[int(getattr(zmq, name))] = zmq.Context.get(context, getattr(zmq, name))
    return Reopening(_open_context, (options,), in_place=True, kept=("sockopts",))


def _open_context(context: Any, options: dict[int, int]) -> None:
    import zmq

    zmq.Context.__init__(context)
    for option, value in options.items():
        zmq.Context.set(context, option, value)
