"""How a reducer says what to build: a call that makes the object, then steps that fill it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._cpython import layout
from .._records import NamedTuple
from . import names, tombstone
from .tombstone import Obstacle, Tombstone, load_failure, obstacle_of, spoil


class Call:
    """Stands for the result of a call, which is made when the pickle is loaded."""

    __slots__ = ("args", "function")

    def __init__(self, function: Any, *args: Any) -> None:
        self.function = function
        self.args = args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.args


class Recipe(NamedTuple):
    """Steps run once the object exists, so they may refer to it, and that is how cycles load."""

    function: Any
    args: tuple[Any, ...]
    steps: Sequence[Any] = ()
    attributes: bool = True  # Whether the object's own __dict__ and slots are to follow.

    def reduced(self) -> tuple[Any, ...]:
        """Return the recipe as `__reduce__` would."""
        if not self.steps:
            return self.function, self.args
        return self.function, self.args, tuple(self.steps), None, None, finish


class Glance(NamedTuple):
    """What some objects weigh by themselves, what they lead to, and which stock pickle refuses."""

    size: int
    parts: Sequence[tuple[Any, Sequence[Any]]] = ()
    refused: Sequence[tuple[Any, Obstacle]] = ()


class Refusal(Exception):
    """Raised by a reducer for an object that cannot be carried."""

    def __init__(self, cause: str, remedy: str, *, stops_start: bool = False) -> None:
        super().__init__(cause)
        self.obstacle = Obstacle(cause, remedy)
        self.stops_start = stops_start


Reducer = Callable[[Any, Any], Recipe]
_T = TypeVar("_T")
_R = TypeVar("_R", bound=Reducer)

# By type, or by "module.QualifiedName" for a type that may not be imported. They serve subclasses.
REDUCERS: dict[type | str, Reducer] = {}
# Those that build code and its trappings, which a message may hold as well as a snapshot.
CODE_REDUCERS: dict[type | str, Reducer] = {}
# Each is asked about every class that has no name in a library, and answers None or a recipe.
CLASS_REDUCERS: list[Callable[[type], Recipe | None]] = []
# The same, for each bound method, and each function of a library's that goes by value.
CALLABLE_REDUCERS: list[Callable[[Any], Recipe | None]] = []
# For a type whose reducer refuses some instances: tells those apart, cheaply.
SCREENS: dict[type | str, Callable[[Any], bool]] = {}
# For a type whose `__sizeof__` leaves out memory that would travel with it.
SIZES: dict[type | str, Callable[[Any], int]] = {}
# For a type whose reducers copy or move memory: what looking at some instances is to do instead.
GLANCES: dict[type | str, Callable[[list[Any]], Glance]] = {}


def reducer(*kinds: type | str, code: bool = False) -> Callable[[_R], _R]:
    """Register the decorated function as the reducer of these types."""

    def register(function: _R) -> _R:
        for kind in kinds:
            REDUCERS[kind] = function
            if code:
                CODE_REDUCERS[kind] = function
        return function

    return register


def refuser(*kinds: type | str) -> Callable[[Callable[[Any], Refusal]], Callable[[Any], Refusal]]:
    """Register the decorated function as the one that says why these types never travel."""

    def register(explain: Callable[[Any], Refusal]) -> Callable[[Any], Refusal]:
        def refuse(obj: object, _cargo: object) -> Recipe:
            raise explain(obj)

        reducer(*kinds)(refuse)
        SCREENS.update(dict.fromkeys(kinds, lambda _: True))
        return explain

    return register


def find(table: dict[type | str, Any], cls: type) -> Any:
    """Return a table's entry for a class, unless a class in between hides state of its own."""
    for base in layout.class_field(cls, "__mro__"):
        found = table.get("{}.{}".format(*names.name_of(base)))
        if found is None and layout.defining_class(type(base), "__hash__") is object:
            found = table.get(base)
        if found is not None:
            exact = not layout.is_native(base) or layout.native_base(cls) is base
            builds = table is REDUCERS or table is CODE_REDUCERS
            return found if exact or issubclass(cls, BaseException) or not builds else None
    return None


def special_callable(obj: object) -> Recipe | None:
    """Return the first answer of the `CALLABLE_REDUCERS`."""
    return next(filter(None, (reduce(obj) for reduce in CALLABLE_REDUCERS)), None)


def finish(_obj: object, _results: object) -> None:
    """End a recipe, whose steps have done their work by being loaded."""


def same(obj: object) -> object:
    """Return the argument: the recipe of something that another call builds."""
    return obj


def attempt(what: str, function: Any, args: tuple[Any, ...]) -> Any:
    """Build an object, or else a tombstone: one failure must not lose the whole snapshot."""
    try:
        return function(*args)
    except Exception as error:
        for part in (function, *args):
            if type(part) is Tombstone:
                obstacle = obstacle_of(part)._replace(path=None)
                break
        else:
            obstacle = load_failure(what, error)
        made = _failed(Tombstone(obstacle))
        if tombstone.is_loading():
            tombstone.calls[id(made)] = [(function, args)]
        return made


def _failed(obj: _T) -> _T:
    if tombstone.is_loading():  # A message has no second try.
        tombstone.failed[id(obj)] = obj
    return obj


def attempt_step(what: str, function: Any, obj: object, *args: object) -> None:
    """Run `function(obj, *args)`; if that fails, make sure that the object is not used."""
    if type(obj) is Tombstone:
        tombstone.calls.get(id(obj), []).append((function, (obj, *args)))
        return
    try:
        function(obj, *args)
    except Exception as error:
        obstacle = load_failure(what, error)
        try:
            spoil(obj, obstacle)
            _failed(obj)
        except TypeError:  # An instance of a built-in type cannot be given another class.
            if not tombstone.is_loading():
                raise error from None
            tombstone.unusable.append((obj, _failed(Tombstone(obstacle))))
