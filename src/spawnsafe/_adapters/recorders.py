"""Records, in the parent, calls on compiled objects whose effects cannot be read back.

`install()` puts each recorder in place as its library is imported. The adapters in `sqlite`,
`torch` and `stdlib_objects` read the records, so that a worker can make the same calls.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from .. import _state
from .._compat import layout
from .._compat.monkeypatch import replace
from .._compat.records import NamedTuple


class MethodCall(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


# --- sqlite3: a connection's URI and callbacks ---

_CALLBACK_METHODS = (
    *("create_function", "create_aggregate", "create_window_function", "create_collation"),
    *("set_authorizer", "set_progress_handler", "set_trace_callback"),
)
_callbacks: WeakValueDictionary[int, _Callback] = _state.container(WeakValueDictionary())
# The URI of each connection that was opened with a URI, by the connection's id.
sqlite_uris: dict[int, str] = _state.container({})


class _Callback(functools.partial[Any]):
    """Wraps a callback. Only the connection holds the wrapper, so its record ends with it."""

    connection_id: int  # A connection cannot be weakly referenced.
    call: MethodCall


def sqlite_calls_on(connection: object) -> list[MethodCall]:
    """Return the calls that gave a connection the callbacks which it still has."""
    return [c.call for c in list(_callbacks.values()) if c.connection_id == id(connection)]


def _recording_method(name: str, stock: Any) -> Any:
    @functools.wraps(stock)
    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        def wrap(value: Any) -> Any:
            if not callable(value):
                return value
            callback = _Callback(value)
            callback.connection_id, callback.call = id(self), MethodCall(name, args, kwargs)
            _callbacks[id(callback)] = callback
            return callback

        return stock(self, *map(wrap, args), **{k: wrap(v) for k, v in kwargs.items()})

    return method


class _Connect:
    """Replaces `sqlite3.connect`. Like that builtin, and unlike a function, it binds no `self`."""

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
    """Patch `_sqlite3`, which must have been imported."""
    module: Any = sys.modules["_sqlite3"]
    if type(module.connect) is _Connect:
        return
    module.connect = _Connect(module.connect)
    # `Connection` is an immutable type, so its dict is changed directly.
    methods = layout.proxied_mapping(layout.class_dict(module.Connection))
    methods.update({k: _recording_method(k, methods[k]) for k in _CALLBACK_METHODS if k in methods})
    layout.forget_lookups(module.Connection)


# --- torch: the operators and kernels that `torch.library` gives to the dispatcher ---

torch_libraries: WeakValueDictionary[int, RecordedLibrary] = _state.container(WeakValueDictionary())


class RecordedLibrary:
    """Wraps the compiled part of a `torch.library.Library`, and records the calls made on it."""

    def __init__(self, *arguments: Any) -> None:
        make = sys.modules["torch"]._C._dispatch_library
        self.arguments = arguments  # The kind, the namespace, and so on.
        self.calls: list[MethodCall] = []
        self._compiled = getattr(make, "__wrapped__", make)(*arguments)
        torch_libraries[id(self)] = self

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self.call, name)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the compiled part."""
        result = getattr(self._compiled, name)(*args, **kwargs)
        self.calls[:] = [] if name == "reset" else [*self.calls, MethodCall(name, args, kwargs)]
        return result


def record_torch_libraries(skip: Callable[[], bool]) -> None:
    """Patch torch. `skip()` is true during an import, whose operators a worker gets anyway."""
    compiled = getattr(sys.modules["torch"], "_C", None)
    stock = getattr(compiled, "_dispatch_library", None)
    if compiled is None or stock is None or hasattr(stock, "__wrapped__"):
        return

    @functools.wraps(stock)
    def make(*arguments: Any) -> object:
        return stock(*arguments) if skip() else RecordedLibrary(*arguments)

    compiled._dispatch_library = make


# --- http.client ---


def mark_default_tls_contexts() -> None:
    """Tag each `SSLContext` that urllib makes for itself, so `stdlib_objects` can leave it out."""
    client = sys.modules["http.client"]
    stock = getattr(client, "_create_https_context", None)  # From Python 3.12.
    if stock is not None:

        @functools.wraps(stock)
        def create(*args: Any) -> Any:
            context = stock(*args)
            context._spawnsafe_is_default = True
            return context

        replace(client, "_create_https_context", create)
