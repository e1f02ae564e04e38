"""Finds the frameworks that a worker is unlikely to need, and the globals that depend on them.

Those globals go in a second pickle, which a worker loads only if something asks for one. So a
wrong guess costs time, and never changes a result.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .._compat import layout
from .._compat.layout import SCALARS, module_name_of, namespace_of
from .._compat.records import NamedTuple
from .._inspect import bytecode, graph
from .._inspect.bytecode import is_dynamic
from .._inspect.ownership import (
    FRAMEWORKS,
    ON_TORCH,
    SELDOM_NEEDED,
    WITH_TORCH,
    are_judged_libraries,
    is_user_class,
    is_user_module,
    is_user_object,
    package_of,
    recorded_late,
)
from .._inspect.source_files import source_of
from .._libraries import import_replay, importing
from .._libraries.import_replay import Import
from .._messages import peers
from .._pickling.pickler import Classifier
from .program import Program

# SECTION: Says which of the parent's imports a worker repeats at once, and which when something asks.


class ImportPlan:
    """`frameworks` are those to import late. Without `may_wait`, nothing is left for later."""

    def __init__(self, program: Program, frameworks: frozenset[str], *, may_wait: bool) -> None:
        self.now: list[Import] = []
        self.late: list[Import] = []
        self._frameworks = frameworks
        self._may_wait = may_wait
        named = set(program.libraries)
        for one in _all_imports(program):
            is_seldom = may_wait and one.name.startswith(SELDOM_NEEDED) and one.name not in named
            is_late = is_seldom or package_of(one.name) in frameworks
            (self.late if is_late else self.now).append(one)
        self._modules_now = {name for one in self.now for name in (one.name, *one.brought)}
        self._modules_late = {name for one in self.late for name in (one.name, *one.brought)}
        self._packages_now = {"", "spawnsafe", *map(package_of, self._modules_now)}
        self._packages_late = set(map(package_of, self._modules_late))

    def is_late(self, module: str) -> bool:
        """Whether a module's state can wait until a worker has imported the module."""
        package = package_of(module)
        if package in self._frameworks:
            return True
        if package not in self._packages_now:
            return self._may_wait
        is_seldom = module in self._modules_late and module.startswith(SELDOM_NEEDED)
        return is_seldom and module not in self._modules_now

    def is_programs(self, module: str) -> bool:
        """Whether a module is one that the program, and not just a tool, has imported."""
        package = package_of(module)
        return package in self._packages_now or package in self._packages_late


def _all_imports(program: Program) -> list[Import]:
    """Those that were seen are in their order. Any others came before them, or with them."""
    seen = {one.name: one for one in (*import_replay.inherited, *importing.requested.values())}
    unseen = [Import(name, []) for name in program.libraries if name not in seen]
    earlier = [one for one in unseen if one.name in recorded_late]
    later = [one for one in unseen if one.name not in recorded_late]
    found = []
    for one in (*earlier, *seen.values(), *later):
        names = list(dict.fromkeys((one.name, *one.brought)))
        if not are_judged_libraries(names):
            names = list(filter(_is_library, names))
        if names:
            file = one.file if names[0] == one.name else None
            found.append(one._replace(name=names[0], brought=names[1:], file=file))
    return found


def _is_library(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None or importing.imported.get(name, module) is not module:
        return False
    return not is_user_module(name)


_SEES_ALL = frozenset({"get_type_hints", "getmembers"})
_SEES_MODULES = frozenset({"vars", "dir", "__dict__"})
_MOST_PARTS, _MOST_ITEMS = 400, 20
_ANY = "*"  # Stands for a global whose name is computed.


class Deferral(NamedTuple):
    """What a worker goes without, until it asks."""

    frameworks: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()  # In whichever of the user's modules they are.

    def is_undone_by(self, codes: Iterable[CodeType], kinds: Iterable[type]) -> bool:
        """Whether the functions and instances in the first pickle need any of it."""
        if any(not self.frameworks.isdisjoint(_packages(kind)) for kind in kinds):
            return True
        return any(_sees_all(c) or not self.names.isdisjoint(bytecode.mentions(c)) for c in codes)


def plan_deferral(
    program: Program, classifier: Classifier, roots: list[object], *, closed: bool
) -> Deferral:
    """Choose for a worker that starts with `roots` and, unless `closed`, may be sent tasks."""
    imported = FRAMEWORKS.intersection(name.partition(".")[0] for name in program.libraries)
    imported -= peers.asked_for
    if closed:  # A loader's worker is torch's own code.
        imported -= WITH_TORCH
    if not imported or not _can_load_late(program):
        return Deferral()
    needs = _Needs(program, classifier)
    words = set().union(*map(needs.of, roots), () if closed else needs.of_likely_tasks())
    words = needs.closure(words)
    frameworks = imported - words
    if not words.isdisjoint(ON_TORCH):
        frameworks -= WITH_TORCH
    if not frameworks or _ANY in words:
        return Deferral()
    return Deferral(frameworks, needs.dependents({*frameworks, _ANY}))


def _can_load_late(program: Program) -> bool:
    """The user's modules need a hook by which to ask."""
    hooks = {"__getattr__", "__dir__"}
    if any(type(module) is not ModuleType for module in program.modules.values()):
        return False
    if any(not hooks.isdisjoint(namespace) for namespace in program.globals.values()):
        return False
    return "__subclasses__" not in program.named


def _sees_all(code: CodeType) -> bool:
    named = bytecode.names(code)
    return is_dynamic(code) or not named.isdisjoint(_SEES_ALL) or {"sys", "modules"} <= named


def _words_in(hints: Any) -> Iterator[str]:
    """A library may evaluate annotations that are strings."""
    for hint in hints.values() if type(hints) is dict else ():
        yield from bytecode.identifiers(hint) if type(hint) is str else ()


def _packages(cls: type) -> Iterator[str]:
    return (module_name_of(base).partition(".")[0] for base in layout.class_field(cls, "__mro__"))


class _Needs:
    """Says, in words, what a value needs: the names of globals, and of packages."""

    def __init__(self, program: Program, classifier: Classifier) -> None:
        self._program = program
        self._classifier = classifier
        self._modules = {
            name
            for namespace in program.globals.values()
            for name, value in namespace.items()
            if namespace_of(value).get("__name__") in program.names
        }

    def of(self, value: object) -> set[str]:
        words: set[str] = set()
        pending = [value]
        seen: set[int] = set()
        for part in pending:
            if id(type(part)) not in SCALARS and id(part) not in seen and len(seen) < _MOST_PARTS:
                seen.add(id(part))
                pending += self._enter(part, words)
        return words

    def _enter(self, part: Any, words: set[str]) -> Iterable[object]:
        kind = type(part)
        if kind is FunctionType and is_user_object(part):
            words |= self._of_code(part.__code__)
            hints = getattr(part, "__annotate__", None) or part.__annotations__
            words.update(_words_in(hints))
            return [hints, *(held for _, held in graph.edges(part))]
        if kind is FunctionType or kind is BuiltinFunctionType:
            words.add(str(part.__module__).partition(".")[0])
        elif issubclass(kind, ModuleType):
            words.add(str(namespace_of(part).get("__name__")).partition(".")[0])
        elif issubclass(kind, type):
            words.update(_packages(part))
            if is_user_class(part):
                namespace = layout.class_dict(part)
                words.update(_words_in(namespace.get("__annotations__")))
                return [*layout.class_field(part, "__bases__"), kind, *namespace.values()]
        elif not self._classifier.is_libraries(part):
            return [kind, *(held for _, held in graph.edges(part, _MOST_ITEMS))]
        else:
            return [kind]
        return ()

    def _of_code(self, code: CodeType) -> set[str]:
        words = {*bytecode.mentions(code)}
        words.update([word.partition(".")[0] for word in words if "." in word])
        named = bytecode.names(code)
        sees_modules = not named.isdisjoint(_SEES_MODULES) and not named.isdisjoint(self._modules)
        if sees_modules or _sees_all(code):
            words.add(_ANY)
        return words

    @functools.cached_property
    def _by_name(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for namespace in self._program.globals.values():
            for name, value in namespace.items():
                if not name.startswith("__"):
                    words = bytecode.identifiers(value) if type(value) is str else self.of(value)
                    found.setdefault(name, set()).update(words)
        return found

    def of_likely_tasks(self) -> set[str]:
        """Return what is needed by the functions that the running code passes around or makes."""
        program = self._program
        words: set[str] = set()
        passed: set[str] = set()
        files = {code.co_filename for code in program.running}
        for namespace in program.globals.values():
            source = source_of(namespace)
            passed.update(source.passed_around if source.path in files else ())
        for code in program.running:
            passed.update(bytecode.read_globals(code) if code.co_filename[:1] == "<" else ())
            for child in bytecode.children(code):
                if code.co_name != "<module>" or child.co_name == "<lambda>":
                    words |= self._of_code(child)
        for _, name, value in program.definitions():
            members = () if type(value) is FunctionType else layout.class_dict(value).items()
            methods = (k for k, v in members if type(v) is FunctionType and k[:2] != "__")
            if not passed.isdisjoint(methods) or (name in passed and not members):
                words.add(name)
        return words

    def closure(self, words: set[str]) -> set[str]:
        """Return some words, and all that the globals of those names need in turn."""
        return _spread(words, self._by_name)

    def dependents(self, words: set[str]) -> frozenset[str]:
        """Return the globals that need any of some words, however indirectly."""
        users: dict[str, set[str]] = {}
        for name, needed in self._by_name.items():
            for word in needed:
                users.setdefault(word, set()).add(name)
        return frozenset(_spread(words, users) & self._by_name.keys())


def _spread(words: set[str], links: dict[str, set[str]]) -> set[str]:
    found, pending = set(words), list(words)
    for word in pending:
        new = links.get(word, set()) - found
        found.update(new)
        pending += new
    return found
