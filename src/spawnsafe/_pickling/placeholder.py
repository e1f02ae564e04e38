"""Placeholders, which stand in a worker for uncarried objects and raise `NotCarriedError` on use.

The error gives the object's *path*, such as `dataset.rows`, which is searched for on first use.
Programs often swallow errors with `except Exception`, so an error whose text is never read prints
itself. A *poisoned* instance is a half-loaded one whose class was swapped to make it raise too.
"""

from __future__ import annotations

import contextlib
import os
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from .. import _state
from .._compat import layout
from .._compat.records import NamedTuple
from .._errors import NotCarriedError
from .._inspect import graph, names, ownership

# In the generated class of a stand-in or an unopened reader: a tuple that has the real class first.
REAL_CLASS = "_spawnsafe_real_class"

# Gives the labelled objects from which to search for a placeholder's path. The worker sets it.
roots: _state.Value[Callable[[], Iterable[tuple[graph.Step, Any]]]]
roots = _state.Value(tuple, _state.AT_SNAPSHOT_END)
# By id, the placeholders and poisoned instances that stand for objects which failed to load.
failed: dict[int, object] = _state.container({}, _state.AT_SNAPSHOT_END)
# By the id of such a placeholder, the calls that make and fill its object, for `rerunning`.
calls: dict[int, list[tuple[Any, tuple[Any, ...]]]] = _state.container({}, _state.AT_SNAPSHOT_END)
# Half-built objects that cannot be poisoned, each with the placeholder that is to replace it.
to_replace: list[tuple[object, Placeholder]] = _state.container([], _state.AT_SNAPSHOT_END)
any_made = _state.Value(False)  # Whether this process has ever had a placeholder or a stand-in.
_loading = _state.Value(False)
_ONE_FUNCTION = "If further statements set it up, put them all in one function, and pass that."
_messages: dict[tuple[int, Obstacle], str] = _state.container({}, _state.AT_SNAPSHOT_END)
_live_notices: weakref.WeakValueDictionary[str, _Notice] = _state.container(
    weakref.WeakValueDictionary()
)
_read_notices: set[str] = _state.container(set(), _state.AT_SNAPSHOT_END)


class _Notice(str):
    """An error's message, which prints itself when freed, unless `str` or `repr` has read it."""

    def __str__(self) -> str:
        text = str.__str__(self)
        _read_notices.add(text)
        return text

    def __repr__(self) -> str:
        return repr(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _notice, (str(self),)  # `str` counts as reading, so only the receiver may print it.

    def __del__(self) -> None:
        if self not in _read_notices:
            print_notice(f"process {os.getpid()} caught this error and went on: {self!s}")


def _notice(text: str) -> _Notice:
    """Return the message for an error. Errors with the same text share one, so it prints once."""
    if (notice := _live_notices.get(text)) is None:
        notice = _live_notices[text] = _Notice(text)
    return notice


def print_unread() -> None:
    """Print the messages of the errors that the program still holds and has never shown."""
    if _live_notices:  # Skips the slow `WeakValueDictionary.values()`.
        for notice in list(_live_notices.values()):
            notice.__del__()


class UnseenTaskError:
    """Prints a task's error when freed, unless a call such as `AsyncResult.get` has raised it."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __del__(self) -> None:
        if self._error.__traceback__ is None:
            print_notice(f"a task failed, and nothing asked for its result: {self._error}")


def print_notice(text: str) -> None:
    """Print a line for the user, if there is anywhere to print it."""
    # Without `forking`, a child that another thread forked now would find stderr's lock held.
    with contextlib.suppress(AttributeError, OSError, ValueError), _state.forking:
        sys.stderr.write(f"spawnsafe: {text}\n")
        sys.stderr.flush()


class Obstacle(NamedTuple):
    """Why something stays behind, and what to do about it, each as a sentence."""

    cause: str
    remedy: str
    path: str | None = None  # None means that the path is searched for on first use.
    outcome: str = "did not reach this worker"

    def message(self, path: str, outcome: str | None = None, origin: str | None = None) -> str:
        lines = (f"{path} {outcome or self.outcome}.", self.cause, origin, self.remedy)
        return "\n  ".join(filter(None, lines))


class Placeholder:
    """Raises `NotCarriedError` on any use. It can be held, printed with `repr` and hashed."""

    __slots__ = ("__weakref__", "_class_name", "_obstacle")

    def __init__(self, obstacle: Obstacle, class_name: tuple[str, str] | None = None) -> None:
        object.__setattr__(self, "_class_name", class_name)
        object.__setattr__(self, "_obstacle", obstacle)
        any_made.value = True

    def __getattribute__(self, name: str) -> Any:
        return _class_of_original(self) if name == "__class__" else _raise_on_use(self)

    def __repr__(self) -> str:
        return f"<not carried: {obstacle_of(self).cause}>"

    __hash__ = object.__hash__


def class_name_of(obj: object) -> tuple[str, str] | None:
    """Return the module and name of an object's class, or for a placeholder of its original's."""
    if type(obj) is not Placeholder:
        return names.name_of(layout.class_dict(type(obj)).get(REAL_CLASS, (type(obj),))[0])
    name: tuple[str, str] | None = object.__getattribute__(obj, "_class_name")
    return name


def _class_of_original(placeholder: Placeholder) -> type:
    """`isinstance` asks for this. If no module has the class by now, no code can test for it."""
    if (name := class_name_of(placeholder)) is None:
        return Placeholder
    found = names.look_up(*name)
    unnamed = (cls for cls in vars(types).values() if type(cls) is type)  # Such as a generator's.
    classes = [found] if issubclass(type(found), type) else unnamed
    return next((cls for cls in classes if names.name_of(cls) == name), Placeholder)


def _raise_on_use(self: Placeholder, /, *_arguments: object, **_keywords: object) -> NoReturn:
    fail(obstacle_of(self), self)


# Python looks special methods up on the type, bypassing `__getattribute__`, so each is defined.
_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or"
_USES = (
    "setattr delattr call str bytes format bool int float complex index round trunc floor ceil "
    "neg pos abs invert eq ne lt le gt ge len iter next reversed contains getitem setitem delitem "
    "enter exit aenter aexit aiter anext await fspath buffer reduce reduce_ex dir "
)
for _name in [*_USES.split(), *(side + op for op in _BINARY.split() for side in ("", "r"))]:
    setattr(Placeholder, f"__{_name}__", _raise_on_use)


def is_placeholder(obj: object) -> bool:
    return type(obj) is Placeholder


def has_failed(obj: object) -> bool:
    """Whether an object is a placeholder for something that was sent, and has failed to load."""
    return type(obj) is Placeholder and id(obj) in failed


def obstacle_of(placeholder: Placeholder) -> Obstacle:
    obstacle: Obstacle = object.__getattribute__(placeholder, "_obstacle")
    return obstacle


def add_cause(placeholder: Placeholder, sentence: str) -> None:
    """Add a line to the cause in a placeholder's error."""
    obstacle = obstacle_of(placeholder)
    extended = obstacle._replace(cause=f"{obstacle.cause}\n  {sentence}")
    object.__setattr__(placeholder, "_obstacle", extended)


def load_failure(what: str, error: BaseException) -> Obstacle:
    """Return the obstacle for an object that was sent, but whose loading has raised `error`."""
    from .._compat import memory_usage

    if isinstance(error, _UsedWhileLoading):
        return Obstacle(f"It is {what}, which needs a part that stayed behind.", str(error))
    return Obstacle(
        f"It is {what}, and rebuilding it raised {error_summary(error)}",
        memory_usage.page_file_advice(error)
        or "Create it in the worker, or give its class a __reduce__ that can rebuild it.",
    )


def error_summary(error: BaseException) -> str:
    """Return an error's type and message."""
    name = (NotCarriedError if isinstance(error, _UsedWhileLoading) else type(error)).__name__
    try:
        return f"{name}: {error}".removesuffix(": ")
    except Exception:  # Its __str__ is broken too.
        return name


def add_note(error: BaseException, text: str, heading: str = "") -> None:
    """Add a note to an error, leaving its type and message, which the program may test."""
    if not text:
        return
    with contextlib.suppress(Exception):  # Its class may refuse attributes.
        if heading + text not in getattr(error, "__notes__", ()):
            vars(error).setdefault("__notes__", []).append(heading + text)
        if sys.version_info < (3, 11) and error.__cause__ is None:  # 3.10 prints no notes.
            error.__cause__ = NotCarriedError(text)


def poison(obj: object, obstacle: Obstacle) -> None:
    """Make a half-built instance raise like a placeholder, by moving it to a new subclass.

    Other objects may already refer to it. Raises TypeError if its class cannot be changed.
    """

    def use(self: object, *arguments: object, **_keywords: object) -> Any:
        return cls if arguments == ("__class__",) else fail(obstacle, self)

    cls = type(obj)
    uses = (name for name, value in vars(Placeholder).items() if value is _raise_on_use)
    body: dict[str, Any] = {name: use for name in uses if hasattr(cls, name)}
    body.update(__getattribute__=use, __hash__=object.__hash__, __repr__=object.__repr__)
    poisoned = layout.empty_class(type(cls), cls.__name__, (cls,), {**body, "__slots__": ()})
    layout.set_class(obj, poisoned)


class _UsedWhileLoading(Exception):
    """Replaces `NotCarriedError` while a snapshot loads, when there is no path to report yet."""


def fail(obstacle: Obstacle, obj: object) -> NoReturn:
    """Raise the error for a use of `obj`."""
    if _loading.value:
        raise _UsedWhileLoading(f"{obstacle.cause} {obstacle.remedy}")
    raise NotCarriedError(_notice(message_for(obstacle, obj)))


def message_for(obstacle: Obstacle, obj: object) -> str:
    key = (id(obj), obstacle)
    if key not in _messages:
        path = obstacle.path
        _messages[key] = obstacle.message(path) if path else _message_with_path(obstacle, obj)
    return _messages[key]


def _message_with_path(obstacle: Obstacle, obj: object) -> str:
    from .._inspect import sites

    named = list(roots.value())
    route = graph.routes(named, {id(obj)}, is_placeholder).get(id(obj))
    if route is None:
        return obstacle.message("An inherited object")
    sentence, site = sites.along(named, route, obstacle.cause) or (None, "")
    module = (class_name_of(obj) or ("",))[0]
    is_compiled = "cannot leave its process" in obstacle.cause and ownership.package_of(module)
    if is_compiled and (line := sites.with_remade(site)):
        remedy = f"To have each worker make its own, write: {line}\n  {_ONE_FUNCTION}"
        obstacle = obstacle._replace(remedy=remedy)
    return obstacle.message(graph.format_route(route), origin=sentence)


def is_loading() -> bool:
    """Whether this process is inside `loading()`."""
    return _loading.value


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Mark the time in which a snapshot loads. Failures are then recorded in `failed`."""
    before, _loading.value = _loading.value, True
    try:
        yield
    finally:
        _loading.value = before
