"""The snapshot's pickler: it chooses, for each object, the way that is closest to fork."""

from __future__ import annotations

import _thread
import enum
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .. import _state
from .._compat import layout, mp, struct_access
from .._compat.layout import SCALARS, namespace_of
from .._inspect import bytecode, graph, names
from .._inspect.ownership import (
    functions_in,
    is_definition,
    is_user_class,
    is_user_module,
    is_user_namespace,
    is_user_object,
)
from .._libraries import baseline, paths, storage
from .._libraries.baseline import is_value_type
from . import (
    builtin_types,  # noqa: F401
    definitions,
    files,  # noqa: F401
    instances,
    references,
)
from .placeholder import Obstacle, Placeholder, obstacle_of
from .recipes import (
    CLASS_REDUCERS,
    PLAIN_COPY_REDUCERS,
    REDUCERS,
    REFUSAL_CHECKS,
    Attachments,
    Call,
    ReceivedAttachments,
    Recipe,
    Refusal,
    Uncarried,
    attempt,
    find_for_class,
    identity,
    special_callable,
)
from .references import standard_streams

# SECTION: Tells, by looking and without pickling, what a library owns and what would stay behind.


_LOCAL_NUMBER = re.compile(r"hash|handle|ptr|pointer|addr|fileno|(^|_)(fd|pid)$", re.IGNORECASE)
_LOOK_AHEAD = 256
_ALWAYS_CARRIED = SCALARS | set(
    map(id, (dict, list, tuple, set, frozenset, bytearray, FunctionType, BuiltinFunctionType))
)

# Libraries' plain dicts, lists and sets that the program's data holds, such as `sys.path`, by id.
# Pickle asks no reducer about those, so they are seeded in its memo. Each snapshot adds to this.
_shared_containers: dict[int, Any] = _state.own({}, _state.AT_EXIT)


class Classifier:
    """Answers for one snapshot."""

    def __init__(self, user_assigns: Callable[[str], bool]) -> None:
        # The ids of what is found under a library's name only because it was put there.
        self.patched: set[int] = set()
        self.stale: set[int] = set()  # The ids of libraries' objects whose changes stay behind.
        self.first_classes: dict[int, type] = {}  # For those whose class has changed, by id.
        self.shared_containers = _shared_containers
        self.streams = standard_streams()
        self.registered = instances.registered_reducers()
        self._user_assigns = user_assigns
        self._screens: dict[int, Any] = {}  # By class: its screen, or the answer for all of it.
        self._paths: dict[int, paths.Path | None] = {}

    def path_of(self, obj: object) -> paths.Path | None:
        """Return where a fresh import keeps its counterpart of an object, or None."""
        if id(obj) in self.patched or id(obj) not in baseline.holders:
            return None
        if id(obj) not in self._paths:
            self._paths[id(obj)] = paths.path_of(obj) if self._has_counterpart(obj) else None
        return self._paths[id(obj)]

    def _has_counterpart(self, obj: object) -> bool:
        links, kind = paths.links_to(obj), type(obj)
        if links[1:] and layout.is_native(kind) and is_value_type(kind) and not callable(obj):
            return self._is_unpicklable(obj)  # A copy of a dtype or a pattern is as good.
        if all(entry.group.is_exact for entry, _ in links):
            return True
        # The record is late, and may hold what the program had stored in the library.
        entry, key = links[-1]
        if issubclass(kind, type):
            return True
        if links[2:] or (type(key) is str and self._user_assigns(key)):
            return False
        if is_definition(obj) or kind is object:
            return True
        return entry.storage is storage.GLOBALS and not _may_rebind(entry.obj, key)

    def may_be_stale(self, obj: object) -> bool:
        """Whether a worker's counterpart of a library's object may lack a change made to it."""
        holder = baseline.holder_of(obj)
        return id(obj) in self.stale or (holder is not None and not holder.group.is_exact)

    def note_if_shared(self, obj: object) -> bool:
        """Add an object to `shared_containers` if it belongs there, and say whether it does."""
        kind = type(obj)
        if (kind is dict or kind is list or kind is set) and self.path_of(obj) is not None:
            self.shared_containers[id(obj)] = obj
            return True
        return False

    def is_libraries(self, obj: object) -> bool:
        """Whether an object goes by reference, so that what it holds stays behind."""
        return id(obj) in self.streams or obj is sys.modules or self.path_of(obj) is not None

    def has_library_name(self, obj: Any) -> bool:
        """Whether a function or class is a library's, and its own name leads to it."""
        module, qualified = names.name_of(obj)
        if id(obj) in self.patched or is_user_module(module) or is_user_object(obj):
            return False
        if not issubclass(type(obj), type) and is_newer_than_module(obj):
            return False
        return names.look_up(module, qualified) is obj

    def needs_hooks(self, obj: object, private_files: set[int], *, shallow: bool) -> bool:
        """Whether a plain copy of an instance with pickling hooks would be missing something.

        Its hooks would also have given each worker its own position in the files that it reads,
        so those are added to `private_files`.
        """
        if any(map(_is_pointer, (value for _, value in graph.attributes(obj)))):
            return True
        for (_, name), part in graph.breadth_first(
            obj, lambda p: shallow or self.is_boundary(p), _LOOK_AHEAD
        ):
            if type(part) is int:
                if _is_process_local(name, part):
                    return True
            elif id(type(part)) not in SCALARS:
                if self.stays_behind(part) or names.name_of(type(part))[0] in ("socket", "ssl"):
                    return True
                if type(part) is io.FileIO and not part.closed and not part.writable():
                    private_files.add(id(part))
        return False

    def holds_uncarried(self, obj: object) -> bool:
        """Guess whether an object, or something close within it, would become a tombstone."""
        parts = graph.breadth_first([obj], self.is_boundary, _LOOK_AHEAD)
        return any(self.stays_behind(part) for _, part in parts)

    def loses_uncarried(self, obj: object) -> bool:
        """Guess the same, trusting an instance with pickling hooks to deal with what it holds."""

        def stop(part: object) -> bool:
            return self.is_boundary(part) or instances.has_hooks(type(part))

        return any(
            self.stays_behind(part) for _, part in graph.breadth_first([obj], stop, _LOOK_AHEAD)
        )

    def is_boundary(self, obj: object) -> bool:
        """Whether a look at what an object holds should stop at this part of it."""
        kind = type(obj)
        if issubclass(kind, (type, ModuleType)) or kind is Placeholder or self.is_libraries(obj):
            return True
        if kind is FunctionType:
            return self.has_library_name(obj)
        return self.stays_behind(obj)

    def stays_behind(self, obj: Any) -> bool:
        """Guess, without pickling it, whether an object would itself become a tombstone."""
        cls = type(obj)
        if cls is Placeholder:
            return True
        if id(cls) in _ALWAYS_CARRIED or issubclass(cls, (type, ModuleType)):
            return False
        if self.is_libraries(obj):
            return False
        if id(cls) not in self._screens:
            self._screens[id(cls)] = find_for_class(REFUSAL_CHECKS, cls) or self._is_unpicklable(
                obj
            )
        screen = self._screens[id(cls)]
        return screen if type(screen) is bool else bool(screen(obj))

    def _is_unpicklable(self, obj: object) -> bool:
        cls = type(obj)
        if find_for_class(REDUCERS, cls) or id(cls) in self.registered:
            return False
        if id(layout.native_base(cls)) in instances.STATELESS:
            return False
        try:
            instances.reduce_by_hooks(obj, None)
        except Exception:
            return True
        return False


def is_newer_than_module(obj: Any) -> bool:
    """Whether a library made a function or class after the import of the module that it names."""
    module, qualified = names.name_of(obj)
    if id(obj) in baseline.holders or (issubclass(type(obj), type) and "." in qualified):
        return False
    return id(namespace_of(sys.modules.get(module))) in baseline.module_names


def _may_rebind(namespace: dict[str, Any], name: str) -> bool:
    """Whether a module's own functions assign one of its globals."""
    naming = (f.__code__ for f in functions_in(namespace) if name in f.__code__.co_names)
    return any(name in bytecode.rebound(code) for code in naming)


def _is_pointer(value: Any) -> bool:
    """Addresses lie above any time in milliseconds. A thread's ident is mended in the worker."""
    return layout.is_address(value) and value >= 1 << 42 and value != _thread.get_ident()


def _is_process_local(name: object, number: int) -> bool:
    """Whether an int is a pointer, a cached hash, a pid or a descriptor."""
    if type(name) is not str or not _LOCAL_NUMBER.search(name):
        return False
    if abs(number) >= 1 << 24 or number == os.getpid():
        return True
    try:
        return "hash" not in name.lower() and bool(os.fstat(number))
    except OSError:
        return sys.platform == "win32" and "handle" in name.lower()


Plan = Callable[[Any], Any]

_ENOUGH_CLEAN = 64  # After so many of a class in a row, look only at what the rest hold directly.


class SnapshotReducer:
    """Gives `reducer_override` its answers for one snapshot."""

    def __init__(self, attachments: Attachments, classifier: Classifier) -> None:
        self.attachments = attachments
        self.with_subclasses = False
        self.classes: list[type] = []
        self.cells: list[tuple[str, Any]] = []  # With the names of their variables.
        self.codes: list[CodeType] = []  # Those of the user's functions.
        self.kinds: list[type] = []  # The type of each object, once.
        self._classifier = classifier
        self._after_fork = mp.after_fork_hooks()
        self._namespaces = definitions.UnregisteredModules()
        self._library_globals: dict[str, Call] = {}
        self._users_globals: set[int] = set()
        self._plans: dict[int, Plan] = {}
        self._stdio = classifier.streams
        attachments.holds_uncarried = classifier.holds_uncarried

    def __call__(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is Call:
            return obj.function, obj.args
        if obj is attempt or obj is names.load_global:
            return NotImplemented
        try:
            if id(obj) in self._stdio:
                return names.load_global, ("sys", self._stdio[id(obj)])
            if id(obj) in baseline.holders and (reference := self._reference(obj)):
                return reference
            plan = self._plans.get(id(kind))
            if plan is None:
                plan = self._plans[id(kind)] = self._plan(kind)
                self.kinds.append(kind)
            return plan(obj)
        except (RecursionError, MemoryError):
            raise
        except Refusal as refusal:
            return self._leaf(obj, refusal.obstacle, refusal.stops_start)
        except Exception as error:
            if "during iteration" in str(error):
                raise
            return self._leaf(obj, _unpicklable(obj, error), False)

    def close(self) -> None:
        """Break the cycles, which would keep the program's objects until the next collection."""
        self._plans.clear()
        vars(self.attachments).clear()

    def _leaf(self, obj: object, obstacle: Obstacle, stops_start: bool) -> tuple[Any, ...]:
        self.attachments.uncarried.append(Uncarried(obj, obstacle, stops_start))
        return ReceivedAttachments.leaf, (self.attachments, len(self.attachments.uncarried) - 1)

    def _reference(self, obj: Any) -> tuple[Any, ...] | None:
        if is_definition(obj) and self._classifier.has_library_name(obj):
            return None
        path = self._classifier.path_of(obj)
        if path is None:
            return None
        if path[3:] and issubclass(type(obj), enum.Flag):  # A combination, made on first use.
            return attempt, (paths.format_path(path), type(obj), (obj._value_,))
        kind = names.name_of(self._classifier.first_classes.get(id(obj), type(obj)))[1]
        recipe = Recipe(attempt, (paths.format_path(path), references.library_object, (path, kind)))
        if self._classifier.may_be_stale(obj) and self._is_argument_with_state(obj):
            pairs = (p for p in graph.attributes(obj) if not self._classifier.holds_uncarried(p[1]))
            recipe = recipe._replace(steps=[Call(instances.set_attributes, obj, list(pairs))])
        return recipe.reduced()

    def _is_argument_with_state(self, obj: object) -> bool:
        """Whether stock pickle would have sent an object's attributes."""
        cls = type(obj)
        is_plain = layout.native_base(cls) is object and not instances.names_its_constructor(cls)
        return is_plain and cls is not object and self.attachments.is_argument(obj)

    def _is_named_cache(self, obj: Any) -> bool:
        return hasattr(obj, "__qualname__") and self._classifier.has_library_name(obj)

    def _by_name(self, obj: Any) -> Any:
        module, qualified = names.name_of(obj)
        if module == "builtins" or module.startswith("spawnsafe."):
            return NotImplemented
        return attempt, (f"{module}.{qualified}", names.load_global, (module, qualified))

    def _plan(self, cls: type) -> Plan:
        if cls is FunctionType:
            return self._reduce_function
        if cls is BuiltinFunctionType:
            return self._reduce_builtin
        if cls is Placeholder:
            return lambda obj: (Placeholder, (obstacle_of(obj),))
        if issubclass(cls, type):
            return self._reduce_class
        special = find_for_class(REDUCERS, cls)
        if issubclass(cls, ModuleType) and special is None:
            return self._reduce_module
        if cls is struct_access.LRU_CACHE:
            by_value = self._completed(cls, lambda obj: special(obj, self.attachments))
            return lambda obj: self._by_name(obj) if self._is_named_cache(obj) else by_value(obj)
        registered = self._classifier.registered.get(id(cls))

        runs_users_code = is_user_object(registered) or (
            is_user_class(cls) and instances.has_hooks(cls)
        )

        def by_hooks(obj: object, missing: Sequence[tuple[str, Any]] = ()) -> Any:
            self.attachments.one_each |= runs_users_code  # Stock spawn would do so in every worker.
            return instances.reduce_by_hooks(obj, registered, missing).reduced()

        if special is not None:
            copy = self._completed(cls, lambda obj: special(obj, self.attachments))
            if special not in PLAIN_COPY_REDUCERS:
                return copy
        elif id(layout.native_base(cls)) in instances.STATELESS:
            copy = self._completed(cls, instances.raw_reducer(cls))
        else:
            return by_hooks
        if registered is None and not instances.has_hooks(cls):
            return copy
        forced = instances.prefers_hooks(cls) or (registered is not None and not is_user_class(cls))
        return self._choice(copy, by_hooks, forced)

    def _completed(self, cls: type, reduce: Plan) -> Plan:
        """Add to a reducer's recipes the object's attributes and its after-fork hooks."""
        attribute_steps, after_fork = instances.attribute_reader(cls), self._after_fork

        def plan(obj: object) -> Any:
            recipe = reduce(obj)
            if type(recipe) is not Recipe:
                if id(obj) not in after_fork:
                    return recipe
                recipe = Recipe(*recipe[:2])
            if not recipe.attributes:
                return recipe.reduced()
            steps = [*attribute_steps(obj), *recipe.steps]
            steps += [Call(mp.add_after_fork_hook, obj, *h) for h in after_fork.get(id(obj), ())]
            return recipe._replace(steps=steps).reduced()

        return plan

    def _choice(self, copy: Plan, by_hooks: Callable[..., Any], forced: bool) -> Plan:
        """Copy an instance if it can be carried whole, and use its own hooks if it cannot."""
        clean = 0

        def plan(obj: object) -> Any:
            nonlocal clean
            if forced or self._classifier.needs_hooks(
                obj, self.attachments.private_files, shallow=clean > _ENOUGH_CLEAN
            ):
                clean = 0
                try:
                    return by_hooks(obj, self._unknown_to_hooks(obj, forced))
                except (RecursionError, MemoryError):
                    raise
                except Exception:  # It refuses pickling, which fork never asks of it.
                    return copy(obj)
            clean += 1
            return copy(obj)

        return plan

    def _unknown_to_hooks(self, obj: object, is_forced: bool) -> list[tuple[str, Any]]:
        """Return what a library's subclass may have added, as PIL's `GifImageFile` does."""
        if is_forced or is_user_object(obj) or instances.has_own_hooks(type(obj)):
            return []
        if not self._classifier.holds_uncarried(
            obj
        ):  # Then it has a number to drop, such as a hash.
            return []
        return [
            pair for pair in graph.attributes(obj) if not self._classifier.holds_uncarried(pair[1])
        ]

    def _reduce_function(self, function: FunctionType) -> Any:
        namespace = function.__globals__
        is_known = id(namespace) in self._users_globals
        if not is_known and self._classifier.has_library_name(function):
            return self._by_name(function)
        if is_known or is_user_namespace(namespace):
            self.cells += zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            )
            self.codes.append(function.__code__)
        module = None if is_known else names.registered_name(namespace)
        if is_known or is_user_module(module):  # The memo knows these globals.
            self._users_globals.add(id(namespace))
            return definitions.reduce_function(function, namespace).reduced()
        if module is None:
            return self._namespaces.reduce_function(function).reduced()
        if (special := special_callable(function)) is not None:
            return special.reduced()
        if module not in self._library_globals:
            self._library_globals[module] = Call(attempt, module, names.load_namespace, (module,))
        return definitions.reduce_function(function, self._library_globals[module]).reduced()

    def _reduce_builtin(self, function: Any) -> Any:
        owner = function.__self__
        if owner is not None and not issubclass(type(owner), ModuleType):
            module = function.__module__
            if type(module) is not str or names.look_up(module, function.__name__) is not function:
                return attempt, (
                    "a built-in method",
                    references.bind_builtin_method,
                    (owner, function.__name__),
                )
        elif owner is None and "." in function.__qualname__:
            return instances.reduce_by_hooks(function, None).reduced()
        module = function.__module__ or namespace_of(owner).get("__name__")
        if module not in sys.modules:
            module = names.module_holding(function, function.__name__)
        # The parent may have replaced it under this name. The worker has not, yet.
        return names.load_global, (module, function.__name__)

    def _reduce_class(self, cls: type) -> Any:
        is_named = self._classifier.has_library_name(cls)
        if is_named and (layout.is_native(cls) or not is_newer_than_module(cls)):
            return self._by_name(cls)
        for special in CLASS_REDUCERS:
            recipe = special(cls)
            if recipe is not None:
                return recipe.reduced()
        if layout.is_native(cls):
            if cls in (type(None), type(NotImplemented), type(...)):
                return type, (cls(),)
            return attempt, (
                names.describe(cls),
                references.native_class,
                (cls.__base__, *names.name_of(cls)),
            )
        self.classes.append(cls)
        # A library may have made this class on demand, and the worker's may not have, yet.
        twin = Call(attempt, "a class", names.load_global, names.name_of(cls)) if is_named else None
        recipe = definitions.reduce_class(cls, twin)
        if self.with_subclasses:
            recipe = recipe._replace(steps=[*recipe.steps, layout.subclasses(cls)])
        return recipe.reduced()

    def _reduce_module(self, module: ModuleType) -> Any:
        namespace = namespace_of(module)
        name = names.registered_name(namespace)
        if name is not None:
            return attempt, (f"the module {name}", names.load_module, (name,))
        parent, _, child = str(namespace.get("__name__")).rpartition(".")
        if not is_user_module(parent) and names.look_up(parent, child) is module:
            return attempt, (f"the module {parent}.{child}", names.load_global, (parent, child))
        made = self._namespaces.module_for(namespace)
        steps = [Call(definitions.update_module, made, definitions.module_globals(namespace, bool))]
        if type(module) is not ModuleType:
            steps.append(Call(setattr, made, "__class__", type(module)))
        return Recipe(identity, (made,), steps).reduced()


def _unpicklable(obj: object, error: Exception) -> Obstacle:
    return Obstacle(
        f"It is {names.describe(type(obj))}, which cannot leave its process"
        f" ({type(error).__name__}: {error}).",
        "Create it in the worker, or give the class that holds it a __getstate__ and a"
        " __setstate__ that drop it and make it again.",
    )
