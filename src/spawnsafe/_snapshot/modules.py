"""Describes the user's modules: empty shells, then globals that are bound one by one."""

from __future__ import annotations

import itertools
import operator
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from types import FunctionType, ModuleType
from typing import Any

from .._cpython.layout import SCALARS
from .._libraries.classification import is_users
from .._ownership import module_name_of, namespace_of
from .._pickling.classes import put_in_order
from .._pickling.recipes import Call
from .._pickling.tombstone import Tombstone
from . import namespaces
from .library_state import entries_made_by_hand
from .preface import Shell
from .program import Program
from .pruning import Pruner

_FIELDS = ("__name__", "__file__", "__package__", "__cached__")
_REMADE = ("__builtins__", "__loader__", "__spec__", "__path__", *_FIELDS)


def shells(program: Program) -> list[Shell]:
    """Describe the user's modules."""
    aliases: dict[int, list[str]] = {}
    for name, module in program.names.items():
        aliases.setdefault(id(module), []).append(name)
    modules = program.modules.items()
    return [(aliases[id(module)], _fields(program.globals[name])) for name, module in modules]


def _fields(namespace: dict[str, Any]) -> dict[str, Any]:
    fields = {
        k: namespace[k] for k in _FIELDS if k in namespace and id(type(namespace[k])) in SCALARS
    }
    loader, spec = namespace.get("__loader__"), namespace.get("__spec__")
    stock = module_name_of(type(loader)) in ("zipimport", "builtins")
    stock |= type(loader) in (SourceFileLoader, SourcelessFileLoader)
    if not stock:  # pytest's holds the whole session.
        loader = (
            SourceFileLoader(fields.get("__name__", ""), fields["__file__"])
            if fields.get("__file__")
            else None
        )
    fields.update(__loader__=loader, __spec__=None)
    if "__path__" in namespace:
        fields["__path__"] = [entry for entry in namespace["__path__"] if type(entry) is str]
    if isinstance(spec, ModuleSpec):
        copy = fields["__spec__"] = ModuleSpec(spec.name, loader, origin=spec.origin)
        copy.submodule_search_locations = fields.get("__path__")
        copy.has_location = spec.has_location
    return fields


def seeds(program: Program) -> list[object]:
    """Return each module and its globals, in the order of `namespaces.make`."""
    return [seed for module in program.modules.values() for seed in (module, namespace_of(module))]


class Bindings:
    """The steps that fill the modules.

    What is sure to need nothing else goes first, since loading the rest may call the user's
    `__hash__` and `__setstate__`, which use globals.
    """

    def __init__(self, program: Program, pruner: Pruner) -> None:
        self.carried: dict[str, set[str]] = {}  # By module, the names that are no tombstones.
        self._first: list[Call] = []
        self._rest: list[Call] = []
        self._last: list[Call] = []
        own = set(map(id, program.modules.values()))
        for name, module in program.modules.items():
            namespace = namespace_of(module)
            self.carried[name] = set(program.globals[name])
            for key, value in program.globals[name].items():
                if key in _REMADE:
                    continue
                obstacle = pruner.obstacle(name, key, value)
                if obstacle is not None:
                    self.carried[name].discard(key)
                    program.left_behind.add(id(value))
                    value = Call(Tombstone, obstacle)
                simple = id(type(value)) in SCALARS or id(value) in own or _is_bare_function(value)
                step = Call(operator.setitem, namespace, key, value)
                (self._first if simple else self._rest).append(step)
            self._last.append(Call(put_in_order, namespace, tuple(program.globals[name])))
            if type(module) is not ModuleType:
                self._last.append(Call(setattr, module, "__class__", type(module)))
        self._entries = Call(namespaces.add_entries, entries_made_by_hand())

    def steps(self, deferred: frozenset[str]) -> tuple[list[Call], list[Call]]:
        """Return the steps for all names but some, and the steps for those."""
        steps = [*self._first, self._entries, *self._rest]
        is_late = [step is not self._entries and step.args[1] in deferred for step in steps]
        now = [step for step, late in zip(steps, is_late, strict=True) if not late]
        # A step runs once, however often it is pickled, so the last ones are copied.
        last_again = (Call(step.function, *step.args) for step in self._last)
        return [*now, *self._last], [*itertools.compress(steps, is_late), *last_again]


def _is_bare_function(value: Any) -> bool:
    if type(value) is not FunctionType or not is_users(value):
        return False
    return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__ or value.__dict__)
