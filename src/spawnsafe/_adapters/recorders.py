"""Records what `torch.library` gives the dispatcher at run time, where it cannot be read."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .. import _state
from .._compat import layout
from .._compat.monkeypatch import replace
from .._compat.records import NamedTuple

# SECTION: Records what a SQLite connection is given and will not tell: its URI, and its callbacks.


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


_callbacks: weakref.WeakValueDictionary[int, _Callback] = _state.own(weakref.WeakValueDictionary())
sqlite_uris: dict[int, str] = _state.own({})  # By the id of a connection that was opened with one.


def sqlite_calls_on(connection: object) -> list[MethodCall]:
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
        sqlite_uris.pop(id(connection), None)
        if type(name) is str and name.startswith("file:"):
            sqlite_uris[id(connection)] = name
        return connection

    def __reduce__(self) -> str:
        return "connect"


def record_sqlite_calls() -> None:
    """Begin, once `_sqlite3` has been imported."""
    module: Any = sys.modules["_sqlite3"]
    if type(module.connect) is _Connect:
        return
    module.connect = _Connect(module.connect)
    methods = layout.proxied_mapping(layout.class_dict(module.Connection))
    methods.update({name: _recording(name, methods[name]) for name in _METHODS if name in methods})
    layout.forget_lookups(module.Connection)


torch_libraries: weakref.WeakValueDictionary[int, RecordedLibrary] = _state.own(
    weakref.WeakValueDictionary()
)


class RecordedLibrary:
    """Stands for the compiled part of a `torch.library.Library`."""

    def __init__(self, *arguments: Any) -> None:
        make = sys.modules["torch"]._C._dispatch_library
        self.arguments = arguments
        self.calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []
        self._compiled = getattr(make, "__wrapped__", make)(*arguments)
        torch_libraries[id(self)] = self

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self.call, name)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the compiled part."""
        result = getattr(self._compiled, name)(*args, **kwargs)
        self.calls[:] = [] if name == "reset" else [*self.calls, (name, args, kwargs)]
        return result


def record_torch_libraries(skip: Callable[[], bool]) -> None:
    """Begin, once torch has been imported. `skip()` exempts a library that an import makes."""
    compiled = getattr(sys.modules["torch"], "_C", None)
    stock = getattr(compiled, "_dispatch_library", None)
    if compiled is None or stock is None or hasattr(stock, "__wrapped__"):
        return

    @functools.wraps(stock)
    def make(*arguments: Any) -> object:
        return stock(*arguments) if skip() else RecordedLibrary(*arguments)

    compiled._dispatch_library = make


def mark_default_tls_contexts() -> None:
    """Tell those that urllib makes for itself from the program's, whose keys cannot be read."""
    client = sys.modules["http.client"]
    stock = getattr(client, "_create_https_context", None)  # From Python 3.12.
    if stock is not None:

        @functools.wraps(stock)
        def create(*args: Any) -> Any:
            context = stock(*args)
            context._spawnsafe_is_default = True
            return context

        replace(client, "_create_https_context", create)
