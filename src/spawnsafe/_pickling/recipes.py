"""How a reducer says what to build: a call that makes the object, then steps that fill it."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .. import _state
from .._compat import layout
from .._compat.records import NamedTuple
from .._inspect import names
from . import placeholder
from .placeholder import Obstacle, Placeholder, load_failure, obstacle_of, poison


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


class SizeEstimate(NamedTuple):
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


TypeReducer = Callable[[Any, Any], Recipe]
_T = TypeVar("_T")
_R = TypeVar("_R", bound=TypeReducer)

# By type, or by "module.QualifiedName" for a type that may not be imported. They serve subclasses.
REDUCERS: dict[type | str, TypeReducer] = {}
# Those that build code and its trappings, which a message may hold as well as a snapshot.
CODE_REDUCERS: dict[type | str, TypeReducer] = {}
# Those that only copy an instance's contents. A subclass's own pickling hooks may replace them.
PLAIN_COPY_REDUCERS: set[TypeReducer] = set()
# Each is asked about every class that has no name in a library, and answers None or a recipe.
CLASS_REDUCERS: list[Callable[[type], Recipe | None]] = []
# The same, for each bound method, and each function of a library's that goes by value.
CALLABLE_REDUCERS: list[Callable[[Any], Recipe | None]] = []
# For a type whose reducer refuses some instances: tells those apart, cheaply.
REFUSAL_CHECKS: dict[type | str, Callable[[Any], bool]] = {}
# For a type whose `__sizeof__` leaves out memory that would travel with it.
SIZES: dict[type | str, Callable[[Any], int]] = {}
# For a type whose reducers copy or move memory: what looking at some instances is to do instead.
SIZE_ESTIMATORS: dict[type | str, Callable[[list[Any]], SizeEstimate]] = {}


def reducer(*kinds: type | str, code: bool = False, plain_copy: bool = False) -> Callable[[_R], _R]:
    """Register the decorated function as the reducer of these types."""

    def register(function: _R) -> _R:
        if plain_copy:
            PLAIN_COPY_REDUCERS.add(function)
        for kind in kinds:
            REDUCERS[kind] = function
            if code:
                CODE_REDUCERS[kind] = function
        return function

    return register


def never_carried(
    *kinds: type | str,
) -> Callable[[Callable[[Any], Refusal]], Callable[[Any], Refusal]]:
    """Register the decorated function as the one that says why these types never travel."""

    def register(explain: Callable[[Any], Refusal]) -> Callable[[Any], Refusal]:
        def refuse(obj: object, _attachments: object) -> Recipe:
            raise explain(obj)

        reducer(*kinds)(refuse)
        REFUSAL_CHECKS.update(dict.fromkeys(kinds, lambda _: True))
        return explain

    return register


def find_for_class(table: dict[type | str, Any], cls: type) -> Any:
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


def identity(obj: object) -> object:
    """Return the argument: the recipe of something that another call builds."""
    return obj


def attempt(what: str, function: Any, args: tuple[Any, ...]) -> Any:
    """Build an object, or else a tombstone: one failure must not lose the whole snapshot."""
    try:
        return function(*args)
    except Exception as error:
        for part in (function, *args):
            if type(part) is Placeholder:
                obstacle = obstacle_of(part)._replace(path=None)
                break
        else:
            obstacle = load_failure(what, error)
        made = _failed(Placeholder(obstacle))
        if placeholder.is_loading():
            placeholder.calls[id(made)] = [(function, args)]
        return made


def _failed(obj: _T) -> _T:
    if placeholder.is_loading():  # A message has no second try.
        placeholder.failed[id(obj)] = obj
    return obj


def attempt_step(what: str, function: Any, obj: object, *args: object) -> None:
    """Run `function(obj, *args)`; if that fails, make sure that the object is not used."""
    if type(obj) is Placeholder:
        placeholder.calls.get(id(obj), []).append((function, (obj, *args)))
        return
    try:
        function(obj, *args)
    except Exception as error:
        obstacle = load_failure(what, error)
        try:
            poison(obj, obstacle)
            _failed(obj)
        except TypeError:  # An instance of a built-in type cannot be given another class.
            if not placeholder.is_loading():
                raise error from None
            placeholder.unusable.append((obj, _failed(Placeholder(obstacle))))


# SECTION: What travels beside a pickle: handles, blocks of memory, and notes on what stayed behind.


# Where a block lies in the arena: part, offset, size, and whether it overlaps no other.
Placement = tuple[int, int, int, bool]


class Handle(NamedTuple):
    """Something of the operating system's, which the launcher passes to each worker."""

    kind: str  # "fd", or on Windows also "handle", "socket" or "file", a handle that becomes an fd.
    value: Any


class Uncarried(NamedTuple):
    """An object that could not be carried."""

    obj: object
    obstacle: Obstacle
    stops_start: bool


class Attachments:
    """Collects these while a snapshot is pickled. In a recipe, it loads as the `Delivery`.

    It also plays the `Popen` to multiprocessing's reducers, so that the handles they name become
    indexes: one pickle serves many workers, and each gets its handles under other numbers.
    """

    def __init__(self, *, concurrent: bool) -> None:
        self.concurrent = concurrent  # Whether several workers will share this snapshot.
        self.shareable = True
        self.one_each = False  # Whether loading makes something that workers must not share.
        self.handles: list[Handle] = []
        self.blocks: list[tuple[int, int]] = []
        self.read_only: set[int] = set()  # The indexes of blocks that nothing may write to.
        self.owners: list[object] = []  # Keep the blocks' memory alive until it is written.
        self.keep_alive: list[
            object
        ] = []  # Must outlive the worker's start, whatever the parent drops.
        self.uncarried: list[Uncarried] = []
        self.doubts: list[tuple[object, str, str]] = []  # What differs, with a cause and a cure.
        self.private_files: set[int] = set()
        self.holds_uncarried: Callable[[object], bool] = lambda _: False
        self.is_argument: Callable[[object], bool] = lambda _: False  # As opposed to a global.
        self.notes: dict[str, Any] = {}  # What reducers work out once per snapshot.
        self._indexes: dict[int, int] = {}

    def descriptor(self, number: int) -> Call:
        """Return the stand-in for a new descriptor of the same open file."""
        os.fstat(number)
        if number not in self._indexes:
            self._indexes[number] = len(self.handles)
            self.handles.append(Handle("fd", number))
        return Call(ReceivedAttachments.descriptor, self, self._indexes[number])

    def handle(self, kind: str, value: object) -> Call:
        """Return the stand-in for a Windows handle or socket."""
        self.handles.append(Handle(kind, value))
        return Call(ReceivedAttachments.handle, self, len(self.handles) - 1)

    def block(self, address: int, size: int, owner: object) -> Call:
        """Return the stand-in for a private copy of some memory. Blocks that overlap still will."""
        self.blocks.append((address, size))
        self.owners.append(owner)
        return Call(ReceivedAttachments.block, self, len(self.blocks) - 1)

    def protect(self, stand_in: Call) -> None:
        """Note that a stand-in, if it is a block's, is for something read-only."""
        if stand_in.function is ReceivedAttachments.block:
            self.read_only.add(stand_in.args[1])

    def is_alone(self, block: Call) -> Call:
        """Return the stand-in for whether a block turned out to overlap no other."""
        return Call(ReceivedAttachments.is_alone, *block.args)

    def duplicate_for_child(self, value: int) -> Call:
        return self.handle("handle", value) if sys.platform == "win32" else self.descriptor(value)

    def DupFd(self, descriptor: Call) -> _Passed:
        return _Passed(descriptor)


class _Passed:
    """The `DupFd` that multiprocessing's reducers expect."""

    def __init__(self, descriptor: object) -> None:
        self._descriptor = descriptor

    def detach(self) -> object:
        return self._descriptor


class ReceivedAttachments:
    """The cargo as a worker has it."""

    def __init__(
        self,
        handles: list[Any],
        parts: list[memoryview],
        blocks: list[Placement],
        obstacles: list[Obstacle],
    ) -> None:
        self._handles = handles
        self._parts = parts
        self._blocks = blocks
        self._obstacles = obstacles

    def descriptor(self, index: int) -> int:
        return os.dup(self._handles[index])

    def handle(self, index: int) -> Any:
        return self._handles[index]

    def block(self, index: int) -> memoryview:
        part, offset, size, _ = self._blocks[index]
        return self._parts[part][offset : offset + size]

    def is_alone(self, index: int) -> bool:
        return self._blocks[index][3]

    def leaf(self, index: int) -> object:
        return Placeholder(self._obstacles[index])


# The arenas that this worker has mapped. To it, they are private memory like any other.
private_maps: list[mmap.mmap] = _state.own([], _state.AT_SNAPSHOT_END)
