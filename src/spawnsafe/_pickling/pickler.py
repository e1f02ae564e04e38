"""The snapshot's pickler: it chooses, for each object, the way that is closest to fork."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .._cpython import layout, mp, peek
from .._libraries import baseline, paths
from .._libraries.classification import is_definition, is_users
from .._ownership import is_user_class, is_user_module, is_user_namespace, namespace_of
from . import (  # noqa: F401
    builtin_types,
    classes,
    exceptions,
    files,
    functions,
    generators,
    graph,
    hooks,
    instances,
    names,
    references,
)
from .cargo import Cargo, Delivery, Leaf
from .recipes import (
    CLASS_REDUCERS,
    REDUCERS,
    Call,
    Recipe,
    Refusal,
    attempt,
    find,
    same,
    special_callable,
)
from .survey import Survey, is_newer_than_module
from .tombstone import Obstacle, Tombstone, obstacle_of

Plan = Callable[[Any], Any]

_ENOUGH_CLEAN = 64  # After so many of a class in a row, look only at what the rest hold directly.


class Reducer:
    """Gives `reducer_override` its answers for one snapshot."""

    def __init__(self, cargo: Cargo, survey: Survey) -> None:
        self.cargo = cargo
        self.with_subclasses = False
        self.classes: list[type] = []
        self.cells: list[tuple[str, Any]] = []  # With the names of their variables.
        self.codes: list[CodeType] = []  # Those of the user's functions.
        self.kinds: list[type] = []  # The type of each object, once.
        self._survey = survey
        self._after_fork = mp.after_fork_hooks()
        self._namespaces = functions.Namespaces()
        self._library_globals: dict[str, Call] = {}
        self._users_globals: set[int] = set()
        self._plans: dict[int, Plan] = {}
        self._stdio = survey.streams
        cargo.holds_leaf = survey.holds_leaf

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
        vars(self.cargo).clear()

    def _leaf(self, obj: object, obstacle: Obstacle, stops_start: bool) -> tuple[Any, ...]:
        self.cargo.leaves.append(Leaf(obj, obstacle, stops_start))
        return Delivery.leaf, (self.cargo, len(self.cargo.leaves) - 1)

    def _reference(self, obj: Any) -> tuple[Any, ...] | None:
        if is_definition(obj) and self._survey.has_library_name(obj):
            return None
        path = self._survey.path_of(obj)
        if path is None:
            return None
        if path[3:] and issubclass(type(obj), enum.Flag):  # A combination, made on first use.
            return attempt, (paths.spell(path), type(obj), (obj._value_,))
        kind = names.name_of(self._survey.first_classes.get(id(obj), type(obj)))[1]
        recipe = Recipe(attempt, (paths.spell(path), references.follow, (path, kind)))
        if self._survey.may_be_stale(obj) and self._is_argument_with_state(obj):
            pairs = (p for p in graph.attributes(obj) if not self._survey.holds_leaf(p[1]))
            recipe = recipe._replace(steps=[Call(instances.set_attributes, obj, list(pairs))])
        return recipe.reduced()

    def _is_argument_with_state(self, obj: object) -> bool:
        """Whether stock pickle would have sent an object's attributes."""
        cls = type(obj)
        is_plain = layout.native_base(cls) is object and not hooks.names_its_constructor(cls)
        return is_plain and cls is not object and self.cargo.is_argument(obj)

    def _is_named_cache(self, obj: Any) -> bool:
        return hasattr(obj, "__qualname__") and self._survey.has_library_name(obj)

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
        if cls is Tombstone:
            return lambda obj: (Tombstone, (obstacle_of(obj),))
        if issubclass(cls, type):
            return self._reduce_class
        special = find(REDUCERS, cls)
        if issubclass(cls, ModuleType) and special is None:
            return self._reduce_module
        if cls is peek.LRU_CACHE:
            by_value = self._completed(cls, lambda obj: special(obj, self.cargo))
            return lambda obj: self._by_name(obj) if self._is_named_cache(obj) else by_value(obj)
        registered = self._survey.registered.get(id(cls))

        runs_users_code = is_users(registered) or (is_user_class(cls) and hooks.has_hooks(cls))

        def by_hooks(obj: object, missing: Sequence[tuple[str, Any]] = ()) -> Any:
            self.cargo.one_each |= runs_users_code  # Stock spawn would do so in every worker.
            return hooks.reduce_by_hooks(obj, registered, missing).reduced()

        if special is not None:
            copy = self._completed(cls, lambda obj: special(obj, self.cargo))
            if special.__module__ != instances.__name__:
                return copy
        elif id(layout.native_base(cls)) in instances.STATELESS:
            copy = self._completed(cls, instances.raw_reducer(cls))
        else:
            return by_hooks
        if registered is None and not hooks.has_hooks(cls):
            return copy
        forced = hooks.prefers_hooks(cls) or (registered is not None and not is_user_class(cls))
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
            if forced or self._survey.needs_hooks(
                obj, self.cargo.private_files, shallow=clean > _ENOUGH_CLEAN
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
        if is_forced or is_users(obj) or hooks.has_own_hooks(type(obj)):
            return []
        if not self._survey.holds_leaf(obj):  # Then it has a number to drop, such as a hash.
            return []
        return [pair for pair in graph.attributes(obj) if not self._survey.holds_leaf(pair[1])]

    def _reduce_function(self, function: FunctionType) -> Any:
        namespace = function.__globals__
        is_known = id(namespace) in self._users_globals
        if not is_known and self._survey.has_library_name(function):
            return self._by_name(function)
        if is_known or is_user_namespace(namespace):
            self.cells += zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            )
            self.codes.append(function.__code__)
        module = None if is_known else names.registered_name(namespace)
        if is_known or is_user_module(module):  # The memo knows these globals.
            self._users_globals.add(id(namespace))
            return functions.reduce_function(function, namespace).reduced()
        if module is None:
            return self._namespaces.reduce_function(function).reduced()
        if (special := special_callable(function)) is not None:
            return special.reduced()
        if module not in self._library_globals:
            self._library_globals[module] = Call(attempt, module, names.load_namespace, (module,))
        return functions.reduce_function(function, self._library_globals[module]).reduced()

    def _reduce_builtin(self, function: Any) -> Any:
        owner = function.__self__
        if owner is not None and not issubclass(type(owner), ModuleType):
            module = function.__module__
            if type(module) is not str or names.look_up(module, function.__name__) is not function:
                return attempt, ("a built-in method", references.bind, (owner, function.__name__))
        elif owner is None and "." in function.__qualname__:
            return hooks.reduce_by_hooks(function, None).reduced()
        module = function.__module__ or namespace_of(owner).get("__name__")
        if module not in sys.modules:
            module = names.module_holding(function, function.__name__)
        # The parent may have replaced it under this name. The worker has not, yet.
        return names.load_global, (module, function.__name__)

    def _reduce_class(self, cls: type) -> Any:
        is_named = self._survey.has_library_name(cls)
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
        recipe = classes.reduce_class(cls, twin)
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
        steps = [Call(functions.update_module, made, functions.contents(namespace, bool))]
        if type(module) is not ModuleType:
            steps.append(Call(setattr, made, "__class__", type(module)))
        return Recipe(same, (made,), steps).reduced()


def _unpicklable(obj: object, error: Exception) -> Obstacle:
    return Obstacle(
        f"It is {names.describe(type(obj))}, which cannot leave its process"
        f" ({type(error).__name__}: {error}).",
        "Create it in the worker, or give the class that holds it a __getstate__ and a"
        " __setstate__ that drop it and make it again.",
    )
