"""What reducers work with: recipes, the tables of reducers, and a pickle's attachments.

The adapters and this package fill the tables on import, and the parent's pickler reads them.
`attempt`, `attempt_step` and `ReceivedAttachments` run in the worker, as the pickle loads.
"""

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
from .placeholder import Obstacle, Placeholder


class Call:
    """Stands for the result of a call, which is made when the pickle is loaded."""

    __slots__ = ("args", "function")

    def __init__(self, function: Any, *args: Any) -> None:
        self.function = function
        self.args = args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.args


class Recipe(NamedTuple):
    """Loads as `function(*args)`. Then `steps` are loaded: usually `Call`s that fill the object."""

    function: Any
    args: tuple[Any, ...]
    steps: Sequence[Any] = ()
    attributes: bool = True  # Whether the object's own __dict__ and slots are to follow.

    def reduced(self) -> tuple[Any, ...]:
        """Return the recipe as `__reduce__` would: the steps pose as the object's state."""
        if not self.steps:
            return self.function, self.args
        return self.function, self.args, tuple(self.steps), None, None, discard_results


class SizeEstimate(NamedTuple):
    """What a *dry run*, a walk that only predicts pickling, learns of some arrays or tensors."""

    size: int  # In bytes, without `parts`.
    parts: Sequence[tuple[Any, Sequence[Any]]] = ()  # Objects, each with what it holds.
    refused: Sequence[tuple[Any, Obstacle]] = ()  # Objects that stock pickle would refuse.


class Refusal(Exception):
    """Raised by a reducer for an object that cannot be carried."""

    def __init__(self, cause: str, remedy: str, *, stops_start: bool = False) -> None:
        super().__init__(cause)
        self.obstacle = Obstacle(cause, remedy)
        self.stops_start = stops_start  # If so, `start()` raises if worker code can reach it.


TypeReducer = Callable[[Any, Any], Recipe]  # Takes `Attachments` second, or None for a message.
_Explainer = Callable[[Any], Refusal]
_T = TypeVar("_T")
_R = TypeVar("_R", bound=TypeReducer)

# Tables are keyed by type, or by "module.QualifiedName" for a type that may not be imported. Read
# them with `find_for_class`, since an entry also serves subclasses.
REDUCERS: dict[type | str, TypeReducer] = _state.container({})
# The reducers for parts of functions and classes, such as cells. Messages use these too.
CODE_REDUCERS: dict[type | str, TypeReducer] = _state.container({})
# The reducers that only copy an instance's contents. A subclass's pickling hooks may replace them.
PLAIN_COPY_REDUCERS: set[TypeReducer] = _state.container(set())
# Tried in turn on each class that does not go by name. Each returns None for a class it leaves be.
CLASS_REDUCERS: list[Callable[[type], Recipe | None]] = _state.container([])
# For a compiled metaclass: returns the `definitions.Statement` of one of its classes.
CLASS_STATEMENTS: dict[type | str, Callable[[Any], Any]] = _state.container({})
# Tried in turn on each bound method, and on each library function that goes by value.
CALLABLE_REDUCERS: list[Callable[[Any], Recipe | None]] = _state.container([])
# Cheap tests of whether a type's reducer would refuse an instance.
REFUSAL_CHECKS: dict[type | str, Callable[[Any], bool]] = _state.container({})
# The size of an instance, for types whose `__sizeof__` omits memory that travels with them.
SIZES: dict[type | str, Callable[[Any], int]] = _state.container({})
# What a dry run calls instead of a reducer that would copy or move memory.
SIZE_ESTIMATORS: dict[type | str, Callable[[list[Any]], SizeEstimate]] = _state.container({})

# For a type whose reducer sends little of what an instance holds: the parts that it does send.
SENT_PARTS: dict[type | str, Callable[[Any], list[Any]]] = _state.container({})
# By the id of an exact type: makes a column of its instances (see `_transport.columns`).
COLUMN_ENCODERS: dict[int, Callable[[list[Any], Any], Any]] = _state.container({})

# The payloads' memory that this worker has mapped. Unlike a program's `mmap`, it is not shared.
private_maps: list[mmap.mmap] = _state.container([], _state.AT_SNAPSHOT_END)


def reducer(*kinds: type | str, code: bool = False, plain_copy: bool = False) -> Callable[[_R], _R]:
    """Register a reducer. The flags add it to `CODE_REDUCERS` and `PLAIN_COPY_REDUCERS` too."""

    def register(function: _R) -> _R:
        if plain_copy:
            PLAIN_COPY_REDUCERS.add(function)
        for kind in kinds:
            REDUCERS[kind] = function
            if code:
                CODE_REDUCERS[kind] = function
        return function

    return register


def never_carried(*kinds: type | str) -> Callable[[_Explainer], _Explainer]:
    """Register the decorated function as the one that says why these types never travel."""

    def register(explain: _Explainer) -> _Explainer:
        def refuse(obj: object, _attachments: object) -> Recipe:
            raise explain(obj)

        reducer(*kinds)(refuse)
        REFUSAL_CHECKS.update(dict.fromkeys(kinds, lambda _: True))
        return explain

    return register


def find_for_class(table: dict[type | str, Any], cls: type) -> Any:
    """Return a table's entry for a class or for its nearest base that has one, or None.

    The reducer of a C type does not serve a subclass written in C, whose own state it would lose.
    Exceptions are exempt, because their reducer handles such subclasses.
    """
    for base in layout.class_field(cls, "__mro__"):
        entry = table.get("{}.{}".format(*names.name_of(base)))
        # A metaclass's `__hash__` may be missing, or run the user's code.
        if entry is None and layout.defining_class(type(base), "__hash__") is object:
            entry = table.get(base)
        if entry is not None:
            fits = not layout.is_native(base) or layout.native_base(cls) is base
            is_reducer = table is REDUCERS or table is CODE_REDUCERS
            return entry if fits or issubclass(cls, BaseException) or not is_reducer else None
    return None


def special_callable_recipe(obj: object) -> Recipe | None:
    """Return the first recipe that one of the `CALLABLE_REDUCERS` gives."""
    return next(filter(None, (reduce(obj) for reduce in CALLABLE_REDUCERS)), None)


def discard_results(_obj: object, _results: object) -> None:
    """Do nothing, as a recipe's state setter: loading the steps has already run them."""


def identity(obj: object) -> object:
    """Return `obj`. This is the function of a recipe whose object a `Call` makes."""
    return obj


def attempt(what: str, function: Any, args: tuple[Any, ...]) -> Any:
    """Return `function(*args)`, or a placeholder if that raises. `what` is like "an open file"."""
    try:
        return function(*args)
    except (Exception, SystemExit) as error:
        for part in (function, *args):
            if type(part) is Placeholder:  # The part that stayed behind is the real cause.
                obstacle = placeholder.obstacle_of(part)._replace(path=None)
                break
        else:
            obstacle = placeholder.load_failure(what, error)
        substitute = record_failure(Placeholder(obstacle))
        if placeholder.is_loading():
            placeholder.calls[id(substitute)] = [(function, args)]
        return substitute


def record_failure(obj: _T) -> _T:
    if placeholder.is_loading():  # Only a snapshot's failures are tried again, not a message's.
        placeholder.failed[id(obj)] = obj
    return obj


def attempt_step(what: str, function: Any, obj: object, *args: object) -> None:
    """Run `function(obj, *args)`; if that raises, make `obj` raise on any later use."""
    if type(obj) is Placeholder:
        placeholder.calls.get(id(obj), []).append((function, (obj, *args)))
        return
    try:
        function(obj, *args)
    except (Exception, SystemExit) as error:
        if not spoil(obj, placeholder.load_failure(what, error)):
            raise


def spoil(obj: object, obstacle: Obstacle) -> bool:
    """Make a half-built object raise on any later use, and return whether that could be done."""
    try:
        placeholder.poison(obj, obstacle)
        record_failure(obj)
    except TypeError:  # An instance of a built-in type cannot be given another class.
        if not placeholder.is_loading():
            return False
        placeholder.to_replace.append((obj, record_failure(Placeholder(obstacle))))
    return True


class Block(NamedTuple):
    """Some of the parent's memory, such as an array's data, of which a worker gets a copy."""

    address: int
    size: int


class Placement(NamedTuple):
    """Where a worker finds a block."""

    region: int  # 0 for the small blocks that precede the pickle; from 1, a file of large blocks.
    offset: int
    size: int
    is_alone: bool  # Whether the block overlaps no other.


class Handle(NamedTuple):
    """An operating system's handle, which the launcher passes to each worker."""

    kind: str  # "fd", or on Windows also "handle", "socket" or "file", a handle that becomes an fd.
    value: Any


class Uncarried(NamedTuple):
    """An object that could not be carried."""

    obj: object
    obstacle: Obstacle
    stops_start: bool


class InexactCopy(NamedTuple):
    """An object that a reducer has carried with some loss, which `start()` then warns about."""

    obj: object
    cause: str
    remedy: str


class Attachments:
    """Collects what travels beside a pickle: handles, blocks of memory and uncarried objects.

    In the worker it loads as a `ReceivedAttachments`, and the methods here return `Call`s on that.
    So the pickle holds only indexes, and serves many workers whose handles have different numbers.
    It also poses as the spawning `Popen`, so that multiprocessing's reducers pass handles here.
    """

    def __init__(self, *, concurrent: bool, keeps_numbers: bool = False) -> None:
        self.concurrent = concurrent  # Whether several workers will share this snapshot.
        # Whether an object is part of the process's arguments. `_snapshot.capture` assigns this.
        self.is_argument: Callable[[object], bool] = lambda _: False
        # The same, less what lies behind an attribute that the worker's code never reads.
        self.is_used_argument: Callable[[object], bool] = lambda _: False
        # Whether the code that a worker is expected to run can get at an object.
        self.is_reached: Callable[[object], bool] = lambda _: True
        self.shareable = True  # False if each worker needs a pickle of its own.
        self.loads_per_worker = False  # If True, no fork server may load it once for all workers.
        self.handles: list[Handle] = []
        self.numbered: set[int] = set()  # The descriptors that a worker gets under these numbers.
        self.named: frozenset[str] = frozenset()  # The names and strings in the user's code.
        self.blocks: list[Block] = []
        self.read_only: set[int] = set()  # The indexes of blocks that nothing may write to.
        self.keep_alive: list[object] = []  # What the parent must not free while a worker starts.
        self.uncarried: list[Uncarried] = []
        self.inexact_copies: list[InexactCopy] = []
        self.private_files: set[int] = set()  # The ids of `FileIO`s whose position is not shared.
        self.notes: dict[str, Any] = {}  # What reducers work out once per snapshot.
        self._block_owners: list[object] = []  # They keep the blocks alive until those are written.
        self._descriptor_indexes: dict[int, int] = {}
        self._keeps_numbers = keeps_numbers and sys.platform != "win32"

    def descriptor(self, number: int) -> Call | int:
        """Return what loads as a descriptor of the same open file, which the loaded object owns.

        In a snapshot on POSIX, that is the same number. Otherwise it is a new one.
        """
        os.fstat(number)  # Raises if the descriptor is closed.
        if self._keeps_numbers:
            self.numbered.add(number)
            return number
        return self.duplicate(number)

    def duplicate(self, number: int) -> Call:
        """Return what loads as a new descriptor of the same open file, whatever its number."""
        if number not in self._descriptor_indexes:
            self._descriptor_indexes[number] = len(self.handles)
            self.handles.append(Handle("fd", number))
        return Call(ReceivedAttachments.descriptor, self, self._descriptor_indexes[number])

    def count_resources(self) -> int:
        """Return how many handles, descriptors and objects to keep alive have been collected."""
        return len(self.handles) + len(self.numbered) + len(self.keep_alive)

    def handle(self, kind: str, value: object) -> Call:
        """Return what loads as the worker's duplicate of a Windows handle or socket."""
        self.handles.append(Handle(kind, value))
        return Call(ReceivedAttachments.handle, self, len(self.handles) - 1)

    def block(self, address: int, size: int, owner: object) -> Call:
        """Return what loads as a view of a private copy of some memory. Overlaps are preserved."""
        self.blocks.append(Block(address, size))
        self._block_owners.append(owner)
        return Call(ReceivedAttachments.block, self, len(self.blocks) - 1)

    def protect(self, memory: Call) -> None:
        """Mark a result of `block` as read-only. Any other `Call` is ignored."""
        if memory.function is ReceivedAttachments.block:
            self.read_only.add(memory.args[1])

    def is_alone(self, block: Call) -> Call:
        """Return what loads as whether a result of `block` overlaps no other block."""
        return Call(ReceivedAttachments.is_alone, *block.args)

    def duplicate_for_child(self, value: int) -> object:  # This and `DupFd` are `Popen`'s methods.
        return self.handle("handle", value) if sys.platform == "win32" else self.descriptor(value)

    def DupFd(self, descriptor: object) -> _DupFd:
        return _DupFd(descriptor)


class _DupFd:
    """What multiprocessing's reducers expect of `Popen.DupFd`. They `detach` it on loading."""

    def __init__(self, descriptor: object) -> None:
        self._descriptor = descriptor

    def detach(self) -> object:
        return self._descriptor


class ReceivedAttachments:
    """The `Attachments` as a worker has them. The pickle calls these methods as it loads."""

    def __init__(
        self,
        handles: list[Any],
        regions: list[memoryview],
        placements: list[Placement],
        obstacles: list[Obstacle],
    ) -> None:
        self._handles, self._obstacles = handles, obstacles
        self._regions, self._placements = regions, placements

    def descriptor(self, index: int) -> int:
        return os.dup(self._handles[index])

    def handle(self, index: int) -> Any:
        return self._handles[index]

    def block(self, index: int) -> memoryview:
        region, offset, size, _ = self._placements[index]
        return self._regions[region][offset : offset + size]

    def is_alone(self, index: int) -> bool:
        return self._placements[index].is_alone

    def uncarried(self, index: int, class_name: tuple[str, str] | None) -> Placeholder:
        return Placeholder(self._obstacles[index], class_name)
