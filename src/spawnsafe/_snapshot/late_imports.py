"""Decides, in the parent, which imports a worker makes only when something asks for them.

If a script imports torch and its pool only parses text, the workers need not wait for torch.
`plan_deferral` finds such frameworks, and the globals that depend on them. `capture` puts those
*late* globals in a second pickle, which a worker loads on demand (see `restore`). So a wrong guess
costs time, and changes no result.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .._compat import layout
from .._compat.layout import SCALARS, module_name_of, namespace_of
from .._compat.records import NamedTuple
from .._inspect import bytecode, graph, ownership
from .._inspect.ownership import is_user_class, is_user_object, package_of
from .._inspect.source_files import source_of
from .._known_libraries import FRAMEWORKS, ON_TORCH
from .._libraries import framework_effects, import_replay, importing
from .._libraries.import_replay import Import
from .._messages import peers
from .._pickling.pickler import Classifier
from .program import Program

# torchvision and torchaudio add operators to torch, so a worker that has torch needs them too.
_TORCH_OPERATORS = frozenset({"torch", "torchvision", "torchaudio"})
# torch imports these when an optimizer is first made, which takes as long as importing torch.
_SELDOM_NEEDED = ("torch._dynamo", "torch._inductor", "torch.distributed.", "torch.fx.experimental")
_MOST_PARTS, _MOST_ITEMS = 400, 20  # Objects to look at: for each value, and in one container.
_ANY_GLOBAL = "*"  # Stands for a global whose name is computed.


class ImportPlan:
    """Splits the parent's imports into those that a worker repeats `now`, and those made `late`.

    `frameworks` are late. With `may_wait`, so are `_SELDOM_NEEDED`, and the state of libraries that
    only a tool has imported.
    """

    def __init__(self, program: Program, frameworks: frozenset[str], *, may_wait: bool) -> None:
        self.now: list[Import] = []
        self.late: list[Import] = []
        self._frameworks = frameworks
        self._may_wait = may_wait
        named = set(program.libraries)
        for entry in all_imports(program):
            is_seldom = entry.name.startswith(_SELDOM_NEEDED) and entry.name not in named
            is_late = (may_wait and is_seldom) or package_of(entry.name) in frameworks
            (self.late if is_late else self.now).append(entry)
        self._modules_now = {name for entry in self.now for name in (entry.name, *entry.brought)}
        self._modules_late = {name for entry in self.late for name in (entry.name, *entry.brought)}
        self._packages_now = {"", "spawnsafe", *map(package_of, self._modules_now)}
        self._packages_late = set(map(package_of, self._modules_late))

    def is_late(self, module: str) -> bool:
        """Whether a module's state can wait until a worker has imported the module."""
        package = package_of(module)
        if package in self._frameworks:
            return True
        if package not in self._packages_now:
            return self._may_wait
        is_seldom = module in self._modules_late and module.startswith(_SELDOM_NEEDED)
        return is_seldom and module not in self._modules_now

    def is_imported_by_program(self, module: str) -> bool:
        """Whether a module is one that the program, and not just a tool, has imported."""
        package = package_of(module)
        return package in self._packages_now or package in self._packages_late


def all_imports(program: Program) -> list[Import]:
    """Return the imports of libraries, in the order in which the import hook saw them.

    An import that the hook did not see came before `install()`, or was nested in another import.
    """
    recorded = (*import_replay.inherited, *importing.requested.values())
    seen = {entry.name: entry for entry in recorded}
    unseen = [Import(name, []) for name in program.libraries if name not in seen]
    # An alias or a mock travels with `sys.modules`, and no import would find it.
    unseen = [e for e in unseen if not importing.is_made_by_hand(e.name, sys.modules.get(e.name))]
    earlier = [entry for entry in unseen if entry.name not in importing.brought_by]
    later = [entry for entry in unseen if entry.name in importing.brought_by]
    found = []
    for entry in (*earlier, *seen.values(), *later):
        names = list(dict.fromkeys((entry.name, *entry.brought)))
        if doubtful := ownership.not_known_as_libraries(names):
            others = set(itertools.filterfalse(_is_library, doubtful))
            names = list(itertools.filterfalse(others.__contains__, names))
        if names:
            file = entry.file if names[0] == entry.name else None
            found.append(entry._replace(name=names[0], brought=names[1:], file=file))
    return found


def _is_library(name: str) -> bool:
    """Whether `sys.modules[name]` is a library, and still the module that its import made."""
    module = sys.modules.get(name)
    if module is None or (importing.is_noted(name) and not importing.is_as_imported(name, module)):
        return False
    return not ownership.is_user_module(name)


class Deferral(NamedTuple):
    """The frameworks and globals that a worker loads only when something uses them."""

    frameworks: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()  # Of globals, in any of the user's modules.

    def is_undone_by(self, codes: Iterable[CodeType], kinds: Iterable[type]) -> bool:
        """Whether the functions and instances in the first pickle need anything deferred."""
        if not self.frameworks:
            return False
        if any(not self.frameworks.isdisjoint(_packages_of_bases(kind)) for kind in kinds):
            return True
        return any(
            bytecode.may_read_any_namespace(code) or self.names & bytecode.mentions(code)
            for code in codes
        )


def plan_deferral(
    program: Program, classifier: Classifier, roots: list[object], *, fixed_code: bool
) -> Deferral:
    """Plan for a worker that starts with `roots` and, unless `fixed_code`, may be sent tasks."""
    imported = FRAMEWORKS.intersection(name.partition(".")[0] for name in program.libraries)
    imported -= peers.frameworks_needed
    if fixed_code:  # It is a DataLoader's worker, which runs torch's own code.
        imported -= _TORCH_OPERATORS
    if not imported or not _can_load_late(program):
        return Deferral()
    dependencies = _Dependencies(program, classifier)
    words = set().union(*map(dependencies.words_of, roots))
    words = dependencies.closure(
        words if fixed_code else words | dependencies.words_of_likely_tasks()
    )
    frameworks = imported - words
    if not words.isdisjoint(ON_TORCH):
        frameworks -= _TORCH_OPERATORS
    if not frameworks or _ANY_GLOBAL in words:
        return Deferral()
    return Deferral(frameworks, dependencies.dependents({*frameworks, _ANY_GLOBAL}))


def _can_load_late(program: Program) -> bool:
    """Whether `_LateLoader` can hook the user's modules, and no code looks for subclasses."""
    hooks = {"__getattr__", "__dir__"}
    if any(type(module) is not ModuleType for module in program.modules.values()):
        return False
    if any(not hooks.isdisjoint(namespace) for namespace in program.globals.values()):
        return False
    return "__subclasses__" not in program.named


def _words_in_hints(hints: object) -> Iterator[str]:
    """Yield the names in annotations that are strings, which a library may evaluate."""
    for hint in hints.values() if type(hints) is dict else ():
        yield from bytecode.identifiers(hint) if type(hint) is str else ()


def _hints(function: FunctionType) -> object:
    """Return a function's annotations. From 3.14, return their code: reading them would run it."""
    return getattr(function, "__annotate__", None) or function.__annotations__


def _packages_of_bases(cls: type) -> Iterator[str]:
    return (module_name_of(base).partition(".")[0] for base in layout.class_field(cls, "__mro__"))


class _Dependencies:
    """Says what a value needs, as a set of words: the names of globals and of packages, mixed.

    After `import torch as T`, a function that calls `T.ones` needs "T", and the global `T` needs
    "torch".
    """

    def __init__(self, program: Program, classifier: Classifier) -> None:
        self._program = program
        self._classifier = classifier
        held = [  # The globals whose values are modules, each with that module's name.
            (name, str(module.get("__name__")))
            for namespace in program.globals.values()
            for name, value in namespace.items()
            if (module := namespace_of(value))
        ]
        self._module_globals = {name for name, module in held if module in program.names}
        self._aliases = {name: module for name, module in held if module not in program.names}

    def words_of(self, value: object) -> set[str]:
        """Return what a value and its nearer parts need directly."""
        walk = graph.walk(graph.unnamed(value), self._edges)
        parts = (part for _, _, part in walk if id(type(part)) not in SCALARS)
        return self._with_effects(
            set().union(*map(self._words_of_part, itertools.islice(parts, _MOST_PARTS)))
        )

    def _with_effects(self, words: set[str]) -> set[str]:
        return words | framework_effects.frameworks_noticed(words, self._aliases)

    def _edges(self, obj: Any, _: int) -> Iterable[graph.Edge]:
        """Return the parts that travel with an object. An object sent by name has none."""
        kind = type(obj)
        if kind is FunctionType and is_user_object(obj):
            return [*graph.unnamed(_hints(obj)), *graph.edges(obj)]
        if issubclass(kind, type) and is_user_class(obj):
            bases = layout.class_field(obj, "__bases__")
            return graph.unnamed(*bases, kind, *layout.class_dict(obj).values())
        if kind is BuiltinFunctionType or issubclass(kind, (FunctionType, ModuleType, type)):
            return ()
        parts = () if self._classifier.goes_by_reference(obj) else graph.edges(obj, _MOST_ITEMS)
        return [*graph.unnamed(kind), *parts]

    def _words_of_part(self, obj: Any) -> Iterable[str]:
        kind = type(obj)
        if kind is FunctionType and is_user_object(obj):
            return [*self._words_of_code(obj.__code__), *_words_in_hints(_hints(obj))]
        if kind is FunctionType or kind is BuiltinFunctionType:
            return [str(obj.__module__).partition(".")[0]]
        if issubclass(kind, ModuleType):
            return [ownership.home_of(obj).partition(".")[0]]
        if issubclass(kind, type):
            hints = layout.class_dict(obj).get("__annotations__") if is_user_class(obj) else None
            return [*_packages_of_bases(obj), *_words_in_hints(hints)]
        return ()

    def _words_of_code(self, code: CodeType) -> set[str]:
        words = {*bytecode.mentions(code)}
        words.update([word.partition(".")[0] for word in words if "." in word])  # `import a.b`
        named = bytecode.names(code)
        lists_module = bytecode.may_list_attributes(named) and named & self._module_globals
        if lists_module or bytecode.may_read_any_namespace(code):
            words.add(_ANY_GLOBAL)
        return words

    @functools.cached_property
    def _words_by_global(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for namespace in self._program.globals.values():
            for name, value in namespace.items():
                if not name.startswith("__"):
                    words_of = bytecode.identifiers if type(value) is str else self.words_of
                    found.setdefault(name, set()).update(words_of(value))
        return found

    def words_of_likely_tasks(self) -> set[str]:
        """Return what is needed by the functions that the running code passes around or makes."""
        program = self._program
        words: set[str] = set()
        passed: set[str] = set()
        files = {code.co_filename for code in program.running}
        for namespace in program.globals.values():
            source = source_of(namespace)
            passed.update(source.passed_around if source.path in files else ())
        for code in program.running:  # Code from "<stdin>" or "<string>" has no source to read.
            passed.update(bytecode.read_globals(code) if code.co_filename[:1] == "<" else ())
            for child in bytecode.children(code):
                if code.co_name != "<module>" or child.co_name == "<lambda>":
                    words |= self._with_effects(self._words_of_code(child))
        for _, name, value in program.definitions():
            members = () if type(value) is FunctionType else layout.class_dict(value).items()
            methods = (k for k, v in members if type(v) is FunctionType and k[:2] != "__")
            if not passed.isdisjoint(methods) or (name in passed and not members):
                words.add(name)
        return words

    def closure(self, words: set[str]) -> set[str]:
        """Return some words, and all that the globals of those names need in turn."""
        return _transitive(words, self._words_by_global)

    def dependents(self, words: set[str]) -> frozenset[str]:
        """Return the globals that need any of some words, however indirectly."""
        users: dict[str, set[str]] = {}
        for name, needed in self._words_by_global.items():
            for word in needed:
                users.setdefault(word, set()).add(name)
        return frozenset(_transitive(words, users) & self._words_by_global.keys())


def _transitive(words: set[str], links: dict[str, set[str]]) -> set[str]:
    """Return some words, and all that `links` leads to from them."""
    found, pending = set(words), list(words)
    for word in pending:
        new = links.get(word, set()) - found
        found.update(new)
        pending += new
    return found
