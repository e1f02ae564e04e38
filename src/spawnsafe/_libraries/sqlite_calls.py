"""Records what a SQLite connection is given and will not tell: its URI, and its callbacks."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

from .._cpython import layout
from .._records import NamedTuple

_METHODS = (
    *("create_function", "create_aggregate", "create_window_function", "create_collation"),
    *("set_authorizer", "set_progress_handler", "set_trace_callback"),
)


class _Callback(functools.partial[Any]):
    """What the connection holds in place of a callback. It goes when the connection lets go."""

    connection: int  # Its id: a connection takes no weak reference.
    call: MethodCall


class MethodCall(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


_callbacks: weakref.WeakValueDictionary[int, _Callback] = weakref.WeakValueDictionary()
uris: dict[int, str] = {}  # By the id of a connection that was opened with one.


def calls_on(connection: object) -> list[MethodCall]:
    """Return the calls by which a connection has got the callbacks that it still has."""
    return [one.call for one in list(_callbacks.values()) if one.connection == id(connection)]


def _recording(name: str, stock: Any) -> Any:
    @functools.wraps(stock)
    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        def held(value: Any) -> Any:
            if not callable(value):
                return value
            callback = _Callback(value)
            callback.connection, callback.call = id(self), MethodCall(name, args, kwargs)
            _callbacks[id(callback)] = callback
            return callback

        return stock(self, *map(held, args), **{k: held(v) for k, v in kwargs.items()})

    return method


class _Connect:
    """Stands for `sqlite3.connect`."""

    def __init__(self, stock: Any) -> None:
        functools.update_wrapper(self, stock)
        self._stock = stock

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        connection = self._stock(*args, **kwargs)
        name = args[0] if args else kwargs.get("database")
        uris.pop(id(connection), None)
        if type(name) is str and name.startswith("file:"):
            uris[id(connection)] = name
        return connection

    def __reduce__(self) -> str:
        return "connect"


def record() -> None:
    """Begin, once `_sqlite3` has been imported."""
    module: Any = sys.modules["_sqlite3"]
    if type(module.connect) is _Connect:
        return
    module.connect = _Connect(module.connect)
    methods = layout.proxied_mapping(layout.class_dict(module.Connection))
    methods.update({name: _recording(name, methods[name]) for name in _METHODS if name in methods})
    layout.forget_lookups(module.Connection)
