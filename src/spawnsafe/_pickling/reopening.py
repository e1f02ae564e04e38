"""Readers: objects that a worker opens again when it first uses them, such as a `SoundFile`.

In the parent, the function that `@reader` has registered describes an object as a `Reopening`. The
worker gets an *unopened* object, which holds no file, in one of two forms:

- An empty instance of a generated subclass. On first use it is initialised, and gets its real
  class back. This needs a class that can be subclassed, and initialised after it has been made.
- Otherwise a stand-in (see `stand_ins`), which passes each use on to the newly opened object.

Every file is compared with its `FileStamp` before and after it is opened.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, TypeVar

from .. import _state
from .._compat import descriptor_table, layout
from .._compat.records import NamedTuple
from .._errors import NotCarriedError
from .._inspect import bytecode, graph, names
from .._libraries.makings import Making
from .._libraries.recorded_opens import FileStamp, Opening, RecordedCall, opening_of
from . import instances, placeholder, recipes, stand_ins
from .placeholder import REAL_CLASS, Obstacle
from .recipes import Attachments, Call, Recipe, Refusal, attempt

IN_WORKER = "Open it in the worker: in __getitem__, an initializer or spawnsafe.register_setup."
# A key in `Attachments.notes`: the caller only asks whether the object would be refused.
ONLY_ASKING = "only asking"


class Reopening(NamedTuple):
    """How a worker opens a reader: `function(*args)` returns the new object.

    Each `FileStamp` among `args` is checked, and the function gets the file's name in its place.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    in_place: bool = False  # If so, `function(obj, *args)` initialises an empty instance.
    other_files: Sequence[FileStamp] = ()  # These are only checked.
    kept: Sequence[str] = ()  # Attributes that the library sets, and that keep the parent's values.


Describe = Callable[[Any, Attachments], Reopening]
_D = TypeVar("_D", bound=Describe)

# --- In the parent ---

_READERS: dict[type | str, Describe] = _state.container({})
_user_classes: set[type] = _state.container(set())


def reader(*kinds: type | str) -> Callable[[_D], _D]:
    """Register the function that describes these types' instances. It may raise `Refusal`."""

    def register(describe: _D) -> _D:
        def is_refused(obj: object) -> bool:
            attachments = Attachments(concurrent=True)
            attachments.notes[ONLY_ASKING] = True
            try:
                describe(obj, attachments)
            except Exception:
                return True
            return False

        for kind in kinds:
            _READERS[kind] = describe
            recipes.REDUCERS[kind] = reduce_reader
            recipes.REFUSAL_CHECKS[kind] = is_refused
        return describe

    return register


def register_for_user(cls: type, capture: Callable[[Any], Any], reopen: Callable[..., Any]) -> None:
    """Register the functions of `spawnsafe.register_reader`."""

    def describe(obj: object, _attachments: Attachments) -> Reopening:
        captured = capture(obj)
        if type(captured) is not tuple or not captured:
            raise TypeError("the capture() of register_reader() must return (path, *options)")
        path, *options = captured
        file = None if path is None else FileStamp.of(path)
        recorded = getattr(opening_of(obj), "file", None)
        if file is not None and recorded is not None and file.name in recorded[:2]:
            file = recorded
        return Reopening(reopen, (file, *options))

    if not placeholder.is_placeholder(cls):
        _user_classes.add(cls)
        reader(cls)(describe)
        del recipes.REFUSAL_CHECKS[cls]  # `capture` is called once for each object.


@_state.on(_state.AT_SNAPSHOT_END)
@_state.on(_state.AT_EXIT)
def _forget_user_classes() -> None:
    while _user_classes:
        cls = _user_classes.pop()
        del _READERS[cls], recipes.REDUCERS[cls]


def reduce_reader(obj: Any, attachments: Attachments) -> Recipe:
    """Reduce a reader, or the unopened object or stand-in that a worker has for one."""
    cls = stand_ins.real_class(obj)
    state = _states.get(id(obj))
    if state is not None and (state.opened is None or state.reopening.function is _make_again):
        return _recipe(obj, cls, state.base, state.reopening, list(graph.attributes(obj)))
    base = next(filter(_is_registered, layout.class_field(cls, "__mro__")), cls)
    describe = recipes.find_for_class(_READERS, base)
    reopening = describe(obj if state is None or state.is_instance else state.opened, attachments)
    # To load a dict with such a key is to open the reader, which a fork server must not do.
    attachments.loads_per_worker |= layout.defining_class(cls, "__hash__") is not object
    made_by_opening = _attributes_set_by(base).difference(reopening.kept)
    attributes = [pair for pair in graph.attributes(obj) if pair[0] not in made_by_opening]
    return _recipe(obj, cls, base, reopening, attributes)


def reduce_remade(obj: object, making: Making, attachments: Attachments) -> Recipe:
    """Reduce a result of `spawnsafe.remade`. Attributes that the program has added go along."""
    cls = type(obj)
    attachments.loads_per_worker |= layout.defining_class(cls, "__hash__") is not object
    added = [pair for pair in graph.attributes(obj) if pair[0] not in making.attributes]
    return _recipe(obj, cls, cls, Reopening(_make_again, making[:3]), added)


def _make_again(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return factory(*map(opened, args), **{name: opened(value) for name, value in kwargs.items()})


def _is_registered(cls: type) -> bool:
    return "{}.{}".format(*names.name_of(cls)) in _READERS or any(cls is k for k in _READERS)


def _recipe(obj: object, cls: type, base: type, how: Reopening, attributes: list[Any]) -> Recipe:
    made = (cls, base, stand_ins.special_methods(cls), how.in_place)
    steps = [Call(_prepare, obj, base, how, attributes)]
    return Recipe(attempt, (names.describe(cls), _make_unopened, made), steps, attributes=False)


def unopened(cls: type, how: Reopening) -> Call:
    """Return what loads as an unopened object, for a type that is not always sent as a reader."""
    arguments = (cls, stand_ins.special_methods(cls), how)
    return Call(attempt, names.describe(cls), _make_prepared, arguments)


@layout.per_class
def _attributes_set_by(base: type) -> frozenset[str]:
    """Name the attributes that a class's Python code assigns. Opening makes those anew."""
    assigned = {"this"} if layout.defining_class(base, "thisown") else set()  # SWIG sets it in C.
    for cls in layout.class_field(base, "__mro__"):
        for member in layout.class_dict(cls).values():
            function = member.fget if type(member) is property else member
            while callable(function) and hasattr(function, "__wrapped__"):
                function = function.__wrapped__
            if type(function) is FunctionType:
                assigned |= bytecode.assigned_attributes(function.__code__)
    return frozenset(assigned)


def _reduce_bound_method(method: Any) -> Recipe | None:
    """A compiled method that was bound to an unopened object would run without opening it."""
    if type(method) not in (MethodType, BuiltinFunctionType):
        return None
    owner, name = method.__self__, getattr(method, "__name__", "")
    cls = stand_ins.real_class(owner)
    if issubclass(cls, type) or recipes.find_for_class(recipes.REDUCERS, cls) is not reduce_reader:
        return None
    function = getattr(method, "__func__", None)
    if layout.defining_class(cls, name) is None or function not in (None, getattr(cls, name)):
        return None
    return Recipe(_bind_late, (owner, name), attributes=False)


recipes.CALLABLE_REDUCERS.append(_reduce_bound_method)


def file_of(obj: object, name: Any, attachments: Attachments) -> FileStamp:
    """Return the stamp of the file that a reader has open, from the record of its opening."""
    opening = opening_of(obj)
    if opening is not None and opening.file is not None:
        return opening.file
    return held_file(name, attachments)


def held_file(name: Any, attachments: Attachments, descriptor: int | None = None) -> FileStamp:
    """Find a file among those that this process has open, when its opening was not recorded.

    The stamp is a lost file's if the name now leads to another file, or could mean two.
    """
    file = FileStamp.of(name)
    # On Windows an open file cannot be replaced.
    if os.name == "nt" or (ONLY_ASKING in attachments.notes and file.status):
        return file
    if descriptor is not None:
        matches = dict(_open_files([descriptor]))
    else:
        if "open files" not in attachments.notes:
            attachments.notes["open files"] = dict(_open_files(_descriptors()))
        real, ending = os.path.realpath(file.path), os.sep + os.path.normpath(file.name)
        matches = {
            key: path
            for key, path in attachments.notes["open files"].items()
            if key == file.status[:2] or path == real or path.endswith(ending)
        }
    if len(matches) == 1:
        ((key, path),) = matches.items()
        for candidate in (file, FileStamp.of(name, path)):
            if candidate.status[:2] == key:
                return candidate
        file = file._replace(path=path or file.path)
    return file._replace(status=())


def descriptor_of(file: FileStamp) -> int | None:
    """Return a descriptor by which this process has a file open."""
    return next((d for d in _descriptors() if file.status[:2] in dict(_open_files([d]))), None)


def _descriptors() -> list[int]:
    return [] if sys.platform == "win32" else list(descriptor_table.open_files())


def _open_files(descriptors: list[int]) -> Iterator[tuple[tuple[int, int], str]]:
    """Yield the device and inode of each descriptor, and the path, where Linux tells it."""
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            status, link = os.fstat(descriptor), f"/proc/self/fd/{descriptor}"
            path = os.readlink(link).removesuffix(" (deleted)") if os.path.islink(link) else ""
            yield (status.st_dev, status.st_ino), path


def recorded(obj: object, what: str) -> Opening:
    """Return the record of how an object was made, or refuse the object if there is none."""
    opening = opening_of(obj)
    if opening is None:
        raise refuse_unrecorded(what)
    return opening


def repeat_call(obj: object, base: Any, call: RecordedCall) -> Any:
    return getattr(base, call.name)(obj, *call.args, **call.kwargs)


def made_by_recorded_call(*kinds: str) -> None:
    """Register classes whose instances keep nothing between uses, and so can be made again."""

    def reduce(obj: object, _attachments: object) -> Recipe:
        what, bases = names.describe(type(obj)), layout.class_field(type(obj), "__mro__")
        base, opening = next(b for b in bases if names.full_name(b) in kinds), recorded(obj, what)
        calls = [opening.call, *opening.later_calls.values()]
        made = (what, _make_by_calls, (type(obj), base, calls))
        return Recipe(attempt, made, attributes=base is not type(obj))

    for kind in kinds:
        recipes.REDUCERS[kind] = reduce
        recipes.REFUSAL_CHECKS[kind] = lambda obj: not opening_of(obj)


def _make_by_calls(cls: type, base: type, calls: list[RecordedCall]) -> object:
    obj = instances.make_empty(cls)
    for call in calls:
        repeat_call(obj, base, call)
    return obj


def is_remote(name: str) -> bool:
    return "://" in name and not name.startswith(("file:", "zip:", "tar:", "gzip:"))


def refuse_closed(what: str) -> Refusal:
    return Refusal(f"It is {what} that has been closed.", "Keep it open, or open it in the worker.")


def refuse_writer(what: str) -> Refusal:
    cause = f"It is {what} that is open for writing, and to open it again could lose data."
    return Refusal(cause, "Write in one process, or let each worker open a file of its own.")


def refuse_unrecorded(what: str) -> Refusal:
    cause = f"It is {what} whose options cannot be read, and spawnsafe did not see it being made."
    return Refusal(cause, "Use `spawnsafe run`, or call spawnsafe.install() before it is made.")


# --- In a worker ---


class _State:
    def __init__(self, base: type, reopening: Reopening, *, is_instance: bool) -> None:
        self.base = base
        self.reopening = reopening
        self.is_instance = is_instance  # False for a stand-in.
        self.is_opening = self.has_failed = False
        self.opened: Any = None


# By the id of each unopened object and stand-in.
_states: dict[int, _State] = _state.container({}, _state.AT_SNAPSHOT_END)
_subclasses: dict[tuple[int, bool], type] = _state.container({}, _state.AT_SNAPSHOT_END)
_lock = _state.Lock()


def _make_unopened(cls: type, base: type, specials: tuple[str, ...], in_place: bool) -> object:
    if placeholder.is_placeholder(cls):
        return cls
    if in_place or layout.native_base(cls) is object:
        return instances.make_empty(_subclass(cls, specials))
    return stand_ins.make(cls, specials, _compiled_part, base)


def _prepare(obj: object, base: type, how: Reopening, attributes: list[Any]) -> None:
    if placeholder.is_placeholder(obj):
        return
    is_instance = issubclass(type(obj), stand_ins.real_class(obj))
    _states[id(obj)] = _State(base, how, is_instance=is_instance)
    instances.set_attributes(obj, attributes)
    if not is_instance:
        weakref.finalize(obj, _states.pop, id(obj), None).atexit = False


def _make_prepared(cls: type, specials: tuple[str, ...], how: Reopening) -> object:
    obj = _make_unopened(cls, cls, specials, how.in_place)
    _prepare(obj, cls, how, [])
    return obj


def _subclass(cls: type, specials: tuple[str, ...] | None) -> type:
    """Return the class of unopened objects, or without `specials` a subclass that adds nothing."""
    key = (id(cls), specials is None)
    if key not in _subclasses:
        body: dict[str, Any] = {"__slots__": (), REAL_CLASS: (cls,)}
        body["__module__"], body["__qualname__"] = names.name_of(cls)
        if specials is not None:
            hooked = (*specials, "__setattr__", "__delattr__")
            body.update((name, _opening_first(cls, name)) for name in hooked)
            body["__getattribute__"] = functools.partialmethod(_get_attribute, cls)
            body["__del__"] = lambda self, pop=_states.pop: pop(id(self), None)
        name = layout.class_field(cls, "__name__")
        _subclasses[key] = layout.empty_class(type(cls), name, (cls,), body)
    return _subclasses[key]


def _opening_first(cls: type, name: str) -> Callable[..., Any]:
    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(cls, name)(opened(self), *args, **kwargs)

    return method


def _get_attribute(obj: object, cls: Any, name: str) -> Any:
    if name == "__class__":
        return cls
    state = _states.get(id(obj))
    # SQLAlchemy's pool, for one, cleans up after the error. That must not raise a second one.
    if name in ("close", "rollback") and state and state.has_failed:
        return lambda: None
    descriptor = layout.dict_descriptor(cls)
    if descriptor is None or name not in descriptor.__get__(obj) or (state and state.is_opening):
        opened(obj)
    return cls.__getattribute__(obj, name)


def _compiled_part(obj: object, _name: str) -> Any:
    return opened(obj)


def _bind_late(obj: object, name: str) -> object:
    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, name)(*args, **kwargs)

    method.__name__ = method.__qualname__ = name
    return obj if placeholder.is_placeholder(obj) else MethodType(method, obj)


def opened(obj: Any) -> Any:
    """Open an unopened object, and return it or what it stands for. Return any other as it is."""
    state = _states.get(id(obj))
    if state is None:
        return obj
    if state.opened is None:
        with _lock:
            # While this thread initialises an instance, the library's own code uses that.
            if state.opened is None and not state.is_opening:
                state.is_opening = True
                try:
                    obstacle = _open(obj, state)
                finally:
                    state.is_opening = False
                state.has_failed = obstacle is not None
                if obstacle is not None:
                    placeholder.fail(obstacle, obj)
    return obj if state.is_instance else state.opened


def paths_of(obj: object) -> list[str]:
    """Return the files that an unopened object will open."""
    how = _states[id(obj)].reopening if id(obj) in _states else Reopening(print)
    return [part.path for part in (*how.args, *how.other_files) if type(part) is FileStamp]


def _open(obj: Any, state: _State) -> Obstacle | None:
    how, cls = state.reopening, stand_ins.real_class(obj)
    files = [*(part for part in how.args if type(part) is FileStamp), *how.other_files]
    if (obstacle := _obstacle_in(files, cls)) is not None:
        return obstacle
    arguments = [part.usable_name() if type(part) is FileStamp else part for part in how.args]
    attributes = list(graph.attributes(obj))
    try:
        made = how.function(obj, *arguments) if how.in_place else how.function(*arguments)
        if not how.in_place and not issubclass(type(made), state.base):
            raise TypeError(f"{names.describe(type(made))} was returned")
    except NotCarriedError:
        raise
    except Exception as error:
        of_file = f" of {files[0].path}" if files else ""
        summary = placeholder.error_summary(error)
        cause = f"It is {names.describe(cls)}{of_file}, and opening it raised {summary}"
        return _obstacle_in(files, cls) or Obstacle(cause, IN_WORKER, outcome=_OUTCOME)
    if (obstacle := _obstacle_in(files, cls)) is not None:
        return obstacle
    if state.is_instance:
        if not how.in_place:
            _take_over(obj, made)
        instances.set_attributes(obj, attributes)
        _restore_class(obj, cls)
        del _states[id(obj)]
    state.opened = obj if state.is_instance else made
    return None


_OUTCOME = "cannot be opened again in this worker"


def _obstacle_in(files: list[FileStamp], cls: type) -> Obstacle | None:
    for file in files:
        if (change := file.change()) is not None:
            cause = (
                f"It is {names.describe(cls)}, and its file {file.path} has been {change} since"
                " it was opened."
            )
            remedy = "Leave the file as it is until the workers are done, or open it in the worker."
            return Obstacle(cause, remedy, outcome=_OUTCOME)
    return None


def _take_over(obj: object, made: object) -> None:
    """Give an empty instance the state of a new one, whose class is written in Python."""
    instances.set_attributes(obj, list(graph.attributes(made)))
    cls, descriptor = type(made), layout.dict_descriptor(type(obj))
    if descriptor is not None and layout.dict_descriptor(cls) is not None:
        # The state may hold methods that are bound to `made`, so the two share one dict.
        with contextlib.suppress(AttributeError, TypeError):
            layout.dict_descriptor(cls).__set__(made, descriptor.__get__(obj))
    if layout.defining_class(cls, "__del__") is not None:  # It would close what `obj` now uses.
        body = {"__slots__": (), "__del__": lambda _: None}
        layout.set_class(made, layout.empty_class(type(cls), cls.__name__, (cls,), body))
    # So might a `weakref.finalize`, if `made` were freed.
    if type(obj).__weakrefoffset__ and weakref.getweakrefcount(made):
        weakref.finalize(obj, id, made).atexit = False


def _restore_class(obj: object, cls: type) -> None:
    try:
        layout.set_class(obj, cls)
    except TypeError:  # CPython refuses a compiled class.
        layout.set_class(obj, _subclass(cls, None))
