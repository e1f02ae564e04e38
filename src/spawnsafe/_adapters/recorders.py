"""Records, in the parent, calls on compiled objects whose effects cannot be read back.

`install()` puts each recorder in place as its library is imported. The adapters in `sqlite`,
`torch` and `stdlib_objects` read the records, so that a worker can make the same calls.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from .. import _state
from .._compat import wrappers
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
# A connection cannot be weakly referenced. So it is given a SQL function of this name, which is its
# `_Callbacks`, and which it drops as it closes.
SQL_FUNCTION = "spawnsafe callbacks"
_callbacks: WeakValueDictionary[int, _Callbacks] = _state.container(WeakValueDictionary())
# The URI of each connection that was opened with a URI, by the connection's id.
sqlite_uris: dict[int, str] = _state.container({})


class _WeakCallback(weakref.ref[Any]):
    """Stands for a callback in a recorded call. Its connection holds it, and it may hold that."""


class _Callbacks:
    """The last call for each callback of one connection."""

    def __init__(self) -> None:
        self.calls: dict[object, MethodCall] = {}

    def __call__(self) -> None:
        pass


def sqlite_calls_on(connection: object) -> list[MethodCall]:
    """Return the calls that gave a connection the callbacks which it still has."""
    calls = list(_callbacks.get(id(connection), _Callbacks()).calls.values())
    return [
        _with_callbacks(call, lambda v: v() if type(v) is _WeakCallback else v) for call in calls
    ]


def _with_callbacks(call: MethodCall, convert: Callable[[Any], object]) -> MethodCall:
    kwargs = {key: convert(value) for key, value in call.kwargs.items()}
    return MethodCall(call.name, tuple(map(convert, call.args)), kwargs)


def _weakened(value: object) -> object:
    return _WeakCallback(value) if callable(value) and type(value).__weakrefoffset__ else value


def _call_method(create: Any, stock: Any, connection: object, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of the `_CALLBACK_METHODS`, and record that. `create` is `create_function`."""
    call = wrappers.called_by_program(stock) if kwargs else stock  # Python 3.13 warns of those.
    result = call(connection, *args, **kwargs)
    with contextlib.suppress(Exception):  # A failure to record is not the program's.
        if (recorded := _callbacks.get(id(connection))) is None:
            create(connection, SQL_FUNCTION, 0, recorded := _Callbacks())
            _callbacks[id(connection)] = recorded
        name, given = stock.__name__, [*args, *kwargs.values()]
        key: object = name
        if name.startswith(
            "create_"
        ):  # SQLite knows a function by its name and number of arguments.
            key = tuple(str(value).lower() for value in given if type(value) in (str, int))
        recorded.calls.pop(key, None)
        if any(map(callable, given)):
            recorded.calls[key] = _with_callbacks(MethodCall(name, args, kwargs), _weakened)
    return result


def _connect(stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = wrappers.called_by_program(stock) if args[1:] else stock  # Python 3.13 warns of those.
    connection = call(*args, **kwargs)
    name = args[0] if args else kwargs.get("database")
    sqlite_uris.pop(id(connection), None)
    if type(name) is str and name.startswith("file:"):
        sqlite_uris[id(connection)] = name
    return connection


def record_sqlite_calls() -> None:
    """Patch `_sqlite3`, which must have been imported."""
    wrappers.wrap_globals([("_sqlite3", "connect", _connect)], has_aliases="sqlite3" in sys.modules)
    cls = sys.modules["_sqlite3"].Connection
    if type(create := cls.create_function) is not wrappers.MethodWrapper:
        for name in filter(vars(cls).__contains__, _CALLBACK_METHODS):
            place, around = (
                ("sqlite3", f"Connection.{name}"),
                functools.partial(_call_method, create),
            )
            wrappers.set_in_class(cls, name, wrappers.MethodWrapper(place, vars(cls)[name], around))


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

    def make(stock: Any, *arguments: Any) -> object:
        return stock(*arguments) if skip() else RecordedLibrary(*arguments)

    wrappers.wrap_globals([("torch._C", "_dispatch_library", make)], has_aliases=False)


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
