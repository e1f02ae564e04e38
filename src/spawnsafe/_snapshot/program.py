"""Describes the user's modules and code, as they are in the parent at the moment of a snapshot.

Each snapshot makes one `Program`, which pruning, late imports and reruns all consult. A worker
makes one too, if it must plan a rerun for a value that failed to load.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeVar

from .. import _state
from .._compat import layout
from .._compat.interpreter import ObjectsByType
from .._compat.layout import namespace_of
from .._inspect import bytecode, ownership, threads
from .._inspect.ownership import is_definition, is_user_module, is_user_namespace, is_user_object
from .._inspect.source_files import source_of
from .._notebook import cell_source, ipython
from .._pickling.placeholder import Obstacle
from . import worker_options

# With any of these in the code, a string constant may be the name of a module.
_IMPORTERS = {"import_module", "__import__", "importorskip"}
# The last answer of `Program.found_in_code` for each function, with the code that it was for.
_unions: dict[object, tuple[Sequence[CodeType], dict[Any, None]]] = _state.container({})
_T = TypeVar("_T")


class Program:
    """Answers questions about the user's code. Each answer is worked out on first use."""

    def __init__(self) -> None:
        self.started = worker_options.STARTED.value
        self.left_behind: set[int] = set()  # The ids of the values that a worker will not have.
        self.repeated: set[int] = set()  # The ids of the statements of `library_settings`.
        self.names = ownership.user_modules()  # By name. A module may have several names.
        first_names: dict[int, str] = {}
        for name, module in self.names.items():
            first_names.setdefault(id(module), name)
        self.modules = {name: self.names[name] for name in first_names.values()}
        # By module, a copy of its globals.
        self.globals = {name: namespace_of(m).copy() for name, m in self.modules.items()}
        self.ipython_globals: dict[tuple[str, str], Obstacle] = {}  # By module and name.
        for name, namespace in self.globals.items():
            if "_ih" in namespace:  # IPython's input history.
                self._hide_ipython_globals(name, namespace)
            for key in list(namespace) if "torch._dynamo" in sys.modules else ():
                if type(key) is str and key.startswith(ownership.COMPILER_GLOBALS):
                    del namespace[key]
        frames = self.frames()
        self.running = [frame.f_code for frame in frames]
        # For each module whose top level is still running, the line that it has got to.
        self.top_level_at = worker_options.top_level_at | {
            name: frame.f_lineno
            for frame in frames
            if frame.f_code.co_name == "<module>"
            for name, module in self.modules.items()
            if frame.f_globals is namespace_of(module)
            # A worker's own `python -c` runs among the globals that have become the program's.
            if frame.f_code.co_filename != "<string>" or "__file__" not in frame.f_globals
        }

    def _hide_ipython_globals(self, module: str, namespace: dict[str, Any]) -> None:
        """Blank out IPython's own globals, such as `Out`, so that nothing is reached by them."""
        live = namespace.copy()
        for name in live:
            obstacle = ipython.obstacle_for_global(live, name)
            namespace[name] = None if obstacle else ipython.value_to_send(live, name)
            if obstacle:
                self.ipython_globals[module, name] = obstacle

    @staticmethod
    def frames() -> list[FrameType]:
        """Return the frames in which the user's code is running."""
        stacks = map(threads.stack_from, sys._current_frames().values())
        return [frame for stack in stacks for frame in stack if is_user_namespace(frame.f_globals)]

    def definitions(self) -> Iterator[tuple[str, str, Any]]:
        """Yield the module, name and value of each global that is a user function or class."""
        for module, namespace in self.globals.items():
            for name, value in namespace.items():
                if is_definition(value) and is_user_object(value):
                    yield module, name, value

    @functools.cached_property
    def values(self) -> ObjectsByType:
        """The values of all the globals."""
        return ObjectsByType([v for namespace in self.globals.values() for v in namespace.values()])

    @functools.cached_property
    def code(self) -> list[CodeType]:
        """All the user's code that can be found, as code objects with others nested in them."""
        found = list(self.running)
        files = set()
        for namespace in self.globals.values():
            source = source_of(namespace)
            if source.code is not None and source.code.co_names:
                found.append(source.code)
                files.add(source.path)
        found += cell_source.entered_code()
        values = self.values
        functions = (f for f in values.of([FunctionType]) if f.__code__.co_filename not in files)
        found += (function.__code__ for function in functions if is_user_object(function))
        classes = values.of(kind for kind in values.kinds if issubclass(kind, type))
        distinct = {id(cls): cls for cls in classes}.values()
        for cls in distinct:
            methods = [f for f in layout.class_dict(cls).values() if type(f) is FunctionType]
            elsewhere = [f.__code__ for f in methods if f.__code__.co_filename not in files]
            found += elsewhere if elsewhere and is_user_object(cls) else ()
        return found

    def found_in_code(self, find: Callable[[CodeType], Iterable[_T]]) -> dict[_T, None]:
        """Return in order all that `find` gives for any of the code, as the keys of a dict."""
        codes, found = _unions.get(find, ((), {}))
        # This compares identities, since to hash a module's code is to hash all the code in it.
        if len(codes) != len(self.code) or any(map(operator.is_not, codes, self.code)):
            found = dict.fromkeys(itertools.chain.from_iterable(map(find, self.code)))
            _unions[find] = (self.code, found)
        return found

    @functools.cached_property
    def named(self) -> frozenset[str]:
        """The globals and attributes that the code *names*: those that it mentions anywhere."""
        return frozenset(self.found_in_code(bytecode.names))

    @functools.cached_property
    def strings(self) -> frozenset[str]:
        return frozenset(self.found_in_code(bytecode.strings))

    @functools.cached_property
    def is_guarded(self) -> bool:
        """Whether stock spawn could import `__main__`: it is a file, now inside its main guard."""
        source = source_of(self.globals.get("__main__", {}))
        line = self.top_level_at.get("__main__")
        if source.path is None:
            return False
        return line is None or not source.tree or source.is_guarded(line)

    @functools.cached_property
    def libraries(self) -> list[str]:
        """The library modules that the user's code has imported, in that order."""
        wanted = list(self.found_in_code(bytecode.imports))
        held = self.values.of(kind for kind in self.values.kinds if issubclass(kind, ModuleType))
        held_names = (namespace_of(module).get("__name__") for module in held)
        wanted += (name for name in held_names if type(name) is str)
        if not self.named.isdisjoint(_IMPORTERS):
            wanted += sorted(self.strings)
        loaded = sys.modules.copy()
        packages = {name.partition(".")[0] for name in wanted if name in loaded}
        # Code can use `scipy.stats` after only `import scipy`, if something else has imported it.
        prefixes = tuple(f"{package}." for package in packages)
        submodules = (name for name in loaded if type(name) is str and name.startswith(prefixes))
        wanted += (name for name in submodules if self.named.issuperset(name.split(".")[1:]))
        present = (name for name in dict.fromkeys(wanted) if loaded.get(name) is not None)
        return [
            name
            for name in present
            if not is_user_module(name.partition(".")[0]) and not is_user_module(name)
        ]
