"""What stands in a worker for an object that could not be carried there."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from .. import _state
from .._compat import layout
from .._compat.layout import empty_class
from .._compat.records import NamedTuple
from .._errors import NotCarriedError
from .._inspect import graph

# SECTION: Makes sure that an error which the program swallows is still printed, once.


class Notice(str):
    """An error's message, which prints itself if the error goes away and nobody has read it."""

    def __str__(self) -> str:
        text = str.__str__(self)
        _read.add(text)
        return text

    def __repr__(self) -> str:
        return repr(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return notice, (str(self),)  # It is now the receiver's to show.

    def __del__(self) -> None:
        if self not in _read:
            print_notice(f"process {os.getpid()} caught this error and went on: {self!s}")


_living: weakref.WeakValueDictionary[str, Notice] = _state.own(weakref.WeakValueDictionary())
_read: set[str] = _state.own(set(), _state.AT_SNAPSHOT_END)


def notice(text: str) -> Notice:
    """Return the message for an error. Errors with the same text share one."""
    found = _living.get(text)
    if found is None:
        found = _living[text] = Notice(text)
    return found


def print_unread() -> None:
    """Print the errors that the program still holds and has never shown."""
    if _living:
        for held in list(_living.values()):
            held.__del__()


class UnseenTaskError:
    """Prints an error that was meant for a waiting call, if it goes away and none has raised it."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __del__(self) -> None:
        if self._error.__traceback__ is None:
            print_notice(f"a task failed, and nothing asked for its result: {self._error}")


def print_notice(text: str) -> None:
    """Print a line for the user, if there is anywhere to print it."""
    # A forked child would inherit the stream's lock, held.
    with contextlib.suppress(AttributeError, OSError, ValueError), _state.forking:
        sys.stderr.write(f"spawnsafe: {text}\n")
        sys.stderr.flush()


class Obstacle(NamedTuple):
    """Why something stays behind, and what to do about it, each as a sentence."""

    cause: str
    remedy: str
    path: str | None = None  # Where it is not given, it is worked out when first needed.
    outcome: str = "did not reach this worker"

    def message(self, path: str, outcome: str | None = None, origin: str | None = None) -> str:
        lines = (f"{path} {outcome or self.outcome}.", self.cause, origin, self.remedy)
        return "\n  ".join(filter(None, lines))


class Placeholder:
    """Raises `NotCarriedError` on any use. It can be held, printed with `repr` and hashed."""

    __slots__ = ("__weakref__", "_obstacle")

    def __init__(self, obstacle: Obstacle) -> None:
        object.__setattr__(self, "_obstacle", obstacle)

    def __getattribute__(self, name: str) -> Any:
        # `isinstance` asks for this, and libraries ask it of every global that they come across.
        return Placeholder if name == "__class__" else _touch(self)

    def __repr__(self) -> str:
        return f"<not carried: {obstacle_of(self).cause}>"

    __hash__ = object.__hash__


def _touch(tombstone: Placeholder, *_arguments: object, **_keywords: object) -> NoReturn:
    _fail(obstacle_of(tombstone), tombstone)


_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or"
_USES = (
    "setattr delattr call str bytes format bool int float complex index round trunc floor ceil "
    "neg pos abs invert eq ne lt le gt ge len iter next reversed contains getitem setitem delitem "
    "enter exit aenter aexit aiter anext await fspath buffer reduce reduce_ex dir "
)
for _name in [*_USES.split(), *(side + op for op in _BINARY.split() for side in ("", "r"))]:
    setattr(Placeholder, f"__{_name}__", _touch)


def obstacle_of(tombstone: Placeholder) -> Obstacle:
    """Return why a tombstone is there."""
    obstacle: Obstacle = object.__getattribute__(tombstone, "_obstacle")
    return obstacle


def add_cause(tombstone: Placeholder, sentence: str) -> None:
    """Say more of why a tombstone is there."""
    obstacle = obstacle_of(tombstone)
    extended = obstacle._replace(cause=f"{obstacle.cause}\n  {sentence}")
    object.__setattr__(tombstone, "_obstacle", extended)


def load_failure(what: str, error: Exception) -> Obstacle:
    """Describe an object that was sent, but could not be put together again."""
    from .._compat import memory_usage

    if isinstance(error, _Touched):
        return Obstacle(f"It is {what}, which needs a part that stayed behind.", error.detail)
    return Obstacle(
        f"It is {what}, and rebuilding it raised {error_summary(error)}",
        memory_usage.page_file_advice(error)
        or "Create it in the worker, or give its class a __reduce__ that can rebuild it.",
    )


def error_summary(error: BaseException) -> str:
    """Return an error's type and message."""
    name = (NotCarriedError if isinstance(error, _Touched) else type(error)).__name__
    try:
        return f"{name}: {error}".removesuffix(": ")
    except Exception:  # Its __str__ is broken too.
        return name


def poison(obj: object, obstacle: Obstacle) -> None:
    """Turn a half-built instance into something that raises like a tombstone."""

    def touch(self: object, *arguments: object, **_keywords: object) -> Any:
        return cls if arguments == ("__class__",) else _fail(obstacle, self)

    cls = type(obj)
    uses = {name: touch for name, value in vars(Placeholder).items() if value is _touch}
    body: dict[str, Any] = {name: use for name, use in uses.items() if hasattr(cls, name)}
    body.update(__getattribute__=touch, __hash__=object.__hash__, __repr__=object.__repr__)
    spoiled = empty_class(type(cls), cls.__name__, (cls,), {**body, "__slots__": ()})
    layout.class_dict(object)["__class__"].__set__(obj, spoiled)


class _Touched(Exception):
    """A tombstone was used while the snapshot was loading, and so by none of the user's doing."""

    def __init__(self, obstacle: Obstacle) -> None:
        self.detail = f"{obstacle.cause} {obstacle.remedy}"
        super().__init__(self.detail)


roots: _state.Value[Callable[[], Iterable[tuple[graph.Step, Any]]]] = _state.Value(
    tuple, _state.AT_SNAPSHOT_END
)
# By id, what was sent and could not be put together again: tombstones, and spoiled instances.
failed: dict[int, object] = _state.own({}, _state.AT_SNAPSHOT_END)
# For such a tombstone, by id: the call that would have made its object, and those that fill it.
calls: dict[int, list[tuple[Any, tuple[Any, ...]]]] = _state.own({}, _state.AT_SNAPSHOT_END)
# Half-built objects that cannot be spoiled, each with the tombstone that is to take its place.
unusable: list[tuple[object, Placeholder]] = _state.own([], _state.AT_SNAPSHOT_END)
_loading = _state.Value(False)
_messages: dict[tuple[int, Obstacle], str] = _state.own({}, _state.AT_SNAPSHOT_END)


def _fail(obstacle: Obstacle, obj: object) -> NoReturn:
    if _loading.value:
        raise _Touched(obstacle)
    key = (id(obj), obstacle)
    if key not in _messages:
        _messages[key] = (
            obstacle.message(obstacle.path) if obstacle.path else _locate(obstacle, obj)
        )
    raise NotCarriedError(notice(_messages[key]))


def _locate(obstacle: Obstacle, obj: object) -> str:
    from .._inspect import sites

    named = list(roots.value())
    route = graph.routes(named, {id(obj)}, is_placeholder).get(id(obj))
    if route is None:
        return obstacle.message("An inherited object")
    return obstacle.message(
        graph.format_route(route), origin=sites.along(named, route, obstacle.cause)
    )


def is_placeholder(obj: object) -> bool:
    """Whether an object is a tombstone."""
    return type(obj) is Placeholder


def is_loading() -> bool:
    """Whether a snapshot is being put together."""
    return _loading.value


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Mark the time in which a snapshot is put together."""
    before, _loading.value = _loading.value, True
    try:
        yield
    finally:
        _loading.value = before
