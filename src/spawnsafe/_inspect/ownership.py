"""Tells user code, which travels by value, from libraries, which a worker imports.

The parent asks this for snapshots, messages and `check`, and a worker for the messages it sends.

The rule: `__main__` is user code, and so is every module that was not installed as a copy, which
includes a project installed with `pip install -e`. A library is the standard library, an extension
module, or what lies in `site-packages` or was put in a folder by `pip install --target`. A function
or class belongs to its module, and an instance to its class. There are five exceptions:

- SPAWNSAFE_OWN_PACKAGES *marks* packages as user code, and SPAWNSAFE_LIBRARIES as libraries.
- A debugger is a library, even where it lies in an IDE's own folder.
- protoc's `_pb2` modules are libraries, since their classes live in C.
- Modules that use Django, and are imported once it has its settings, count as user code.
- In a frozen program, the libraries are those that were libraries when it was built.
"""

from __future__ import annotations

import functools
import io
import os
import sys
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import compress, repeat
from operator import is_not
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from .. import _state
from .._compat import frozen, layout
from .._compat.layout import module_name_of, namespace_of

MAIN_NAMES = ("__main__", "__mp_main__")

# PySide runs these modules from text in its compiled code, under made-up file names.
_PYSIDE_SUPPORT = frozenset({"shibokensupport", "signature_bootstrap"})
# VS Code's and PyCharm's debuggers. pydevd, on which both are built, has many top-level modules.
_DEBUGGERS = frozenset({"debugpy", "pydevd", "pydevconsole", "pydev_console", "pydev_ipython"})
_DEBUGGER_PREFIXES = ("pydevd_", "_pydev_", "_pydevd_")
# Shells and test runners. Their state, like a debugger's, is about this process only.
_PROCESS_LOCAL = frozenset(
    {"spawnsafe", "sitecustomize", "IPython", "ipykernel", "jupyter_client", "comm", "_pyrepl"}
    | {"coverage", "pytest", "_pytest", "xdist", "execnet", "PyInstaller"}
    | {"marimo", "spyder_kernels", "thonny"}
    | _PYSIDE_SUPPORT
)
_PROCESS_LOCAL_PREFIXES = ("pytest_", "pyimod")

# torch.compile writes its kernels as modules in a temporary folder. It also adds globals to each
# module whose code it compiles, for the bytecode that only this process has.
_KERNELS = "torch._inductor.runtime.compile_tasks."
COMPILER_GLOBALS = (
    *("__compiled_fn_", "__resume_at_", "__builtins_dict___", "__import_torch"),
    *("__gen_rand_values_", "__warnings_warn_wrapper_"),
)

_SITE_FOLDERS = {"site-packages", "dist-packages"}
_ALWAYS_LIBRARIES = {"spawnsafe", "sitecustomize", "usercustomize", *_PYSIDE_SUPPORT}
# Extension modules add helpers under these names to sys.modules, with no file.
_RUNTIME_PREFIXES = ("_", "cython_", "swig_", "pybind", "nanobind")
_EXTENSIONS = tuple(EXTENSION_SUFFIXES)
_STDLIB_FOLDER = os.path.dirname(getattr(os, "__file__", None) or sys.executable)

# The modules that `user_modules` has found to be libraries, so that it need not ask again.
_known_libraries: dict[str, ModuleType] = _state.container({}, _state.AT_EXIT)
# For each marked package, whether it is a library. Longest names are first, so `a.b` overrides `a`.
_marked: dict[str, bool] = _state.container({})
# Library modules that a fresh import cannot make again, and that therefore count as user code.
carried_by_value: set[str] = _state.container(set())


def package_of(module: str) -> str:
    """Return a module's top-level package. The standard library counts as one, with no name."""
    top = module.partition(".")[0]
    return "" if top in sys.stdlib_module_names else top


def is_process_local(module: str) -> bool:
    """Whether a module belongs to a shell, a debugger, a test runner or spawnsafe."""
    top = module.partition(".")[0]
    if top in _PROCESS_LOCAL or top.startswith(_PROCESS_LOCAL_PREFIXES):
        return not is_user_module(top)  # The user may have a `comm.py` or a `pytest_helpers.py`.
    return is_debugger(top)


def is_debugger(module: str) -> bool:
    return module.partition(".")[0] in _DEBUGGERS or module.startswith(_DEBUGGER_PREFIXES)


def mark_packages(marks: dict[str, bool] | None = None) -> dict[str, bool]:
    """Replace the marks, if given, and return them. A worker passes those of its parent."""
    if marks is not None and marks != _marked:
        _marked.clear()
        _marked.update(sorted(marks.items(), key=lambda mark: -len(mark[0])))
        _known_libraries.clear()
        is_library_file.cache_clear()
    return _marked


def _marks_in_environment() -> dict[str, bool]:
    return {
        name: variable == "SPAWNSAFE_LIBRARIES"
        for variable in ("SPAWNSAFE_OWN_PACKAGES", "SPAWNSAFE_LIBRARIES")
        for name in os.environ.get(variable, "").replace(",", " ").split()
    }


def carry_django_modules(modules: dict[str, object]) -> None:
    """Add to `carried_by_value` the new modules that use Django, if Django has its settings.

    Their imports read those settings and register models, so a worker's import would differ.
    """
    if _django_settings() is None:
        return
    for name, module in modules.items():
        namespace = namespace_of(module)
        homes = {name, *map(home_of, list(namespace.values()))}
        uses_django = any(
            home.partition(".")[0] == "django" or home in carried_by_value for home in homes
        )
        is_source = str(namespace.get("__file__")).endswith(".py")
        if is_source and uses_django and name.partition(".")[0] not in _ALWAYS_LIBRARIES:
            carried_by_value.add(name)
            _known_libraries.pop(name, None)


def is_django_app(name: str, path: str) -> bool:
    """Whether a module that is about to be imported is Django's, or one of INSTALLED_APPS."""
    settings = _django_settings()
    if settings is None or not path.endswith(".py"):
        return False
    apps = ["django", *vars(settings).get("INSTALLED_APPS", ())]
    return name.partition(".")[0] in {str(app).partition(".")[0] for app in apps}


def _django_settings() -> object | None:
    """Return Django's settings if they are loaded. Until then, `_wrapped` is a bare `object()`."""
    settings = namespace_of(sys.modules.get("django.conf")).get("settings")
    wrapped: object = object() if settings is None else vars(settings).get("_wrapped", object())
    return None if type(wrapped) is object else wrapped


def is_user_module(name: object) -> bool:
    """Whether `sys.modules[name]` is `__main__`, or a module that is not installed as a copy."""
    if type(name) is not str or name not in sys.modules:
        return False
    return name == "__main__" or is_user_namespace(namespace_of(sys.modules.get(name)))


def is_user_namespace(namespace: dict[str, Any]) -> bool:
    """Whether these globals belong to the user's code."""
    name = namespace.get("__name__")
    if type(name) is not str:
        return False
    if name in carried_by_value:
        return True
    location = namespace.get("__file__")
    if name in MAIN_NAMES:  # A kernel, a debugger or coverage was `__main__` before the program.
        is_main = namespace is namespace_of(sys.modules.get("__main__"))
        return is_main or type(location) is not str or not _is_former_main(namespace, location)
    if type(location) is not str:
        location = _first_folder(namespace.get("__path__"))
    if location is not None:
        return not is_library_file(name, location)
    parent = name.rpartition(".")[0]  # With no file, a module goes by its package or its loader.
    if parent:
        return parent in sys.modules and is_user_module(parent)
    spec = namespace.get("__spec__")
    if spec is not None:
        loader = module_name_of(type(getattr(spec, "loader", None)))
        return loader != name and is_user_module(loader)
    return not name.startswith(_RUNTIME_PREFIXES)  # Even "fcntl" is a stub if it has no spec.


def _is_former_main(namespace: dict[str, Any], location: str) -> bool:
    in_use = namespace_of(sys.modules.get("__main__")).get("__file__")
    return location != in_use and is_library_file(namespace["__name__"], location)


def not_known_as_libraries(names: list[str]) -> list[str]:
    """Return those that `user_modules` has not found to be libraries. The loop is in C."""
    known = map(_known_libraries.get, names, repeat(object()))
    return list(compress(names, map(is_not, map(sys.modules.get, names), known)))


def user_modules() -> dict[str, ModuleType]:
    """Return the user's modules by name, in the order in which their imports finished."""
    present = sys.modules.copy()
    modules = {}
    is_unknown = map(is_not, present.values(), map(_known_libraries.get, present))
    for name in compress(present, is_unknown):  # In C, since there may be thousands of libraries.
        if is_user_module(name):
            modules[name] = present[name]
        elif namespace_of(present[name]).get("__spec__") is not None:
            _known_libraries[name] = present[name]
    for name in MAIN_NAMES:  # `__main__` is the first to begin, and the last to finish.
        if name in modules:
            modules[name] = modules.pop(name)
    return modules


def is_user_class(cls: type) -> bool:
    """Whether a class was defined by the user's code."""
    name = module_name_of(cls)
    for home in (name, name.partition(".")[0]):  # numpy's recarray names a module that loads late.
        if home in sys.modules:
            return is_user_module(home)
    # No such module is loaded. The class is then native, or from a file that was loaded by its
    # path, which is user code. A class statement adds `__module__` and `__weakref__`.
    return bool(name) and type(vars(cls).get("__module__")) is str and "__weakref__" in dir(cls)


@functools.cache
def is_library_file(name: str, path: str) -> bool:
    """Whether the module `name`, found at `path`, is one that a worker should import."""
    top = name.partition(".")[0]
    if top in _ALWAYS_LIBRARIES or path.endswith(_EXTENSIONS) or path in ("built-in", "frozen"):
        return True
    for package in _marked:
        if name == package or name.startswith(f"{package}."):
            return _marked[package]
    if name.endswith(("_pb2", "_pb2_grpc")) or name.startswith(_KERNELS) or is_debugger(name):
        return True
    if frozen.IS_BUNDLE:
        return frozen.is_library(top)
    path = os.path.normcase(_absolute(path))
    if _SITE_FOLDERS.intersection(path.split(os.sep)) or _is_under(path, _STDLIB_FOLDER):
        return True
    folders = (_absolute(entry) for entry in sys.path if type(entry) is str)
    return any(_is_under(path, folder) and top in _installed_in(folder) for folder in folders)


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(path)
    except OSError:  # The working folder has been deleted, so nothing is found at this path.
        return path


def _first_folder(search_path: Any) -> str | None:
    try:
        folder = next(iter(search_path))
    except Exception:  # Anything may be stored as __path__.
        return None
    return folder if type(folder) is str else None


def _is_under(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(os.path.normcase(folder), ""))


@functools.cache
def _installed_in(folder: str) -> set[str]:
    """Return the packages that `pip install --target` has put in a folder.

    importlib.metadata could tell, but this runs during an import, and must not start another.
    """
    try:
        entries = os.listdir(folder)
    except OSError:
        return set()
    records = (_read(folder, entry, "RECORD") for entry in entries if entry.endswith(".dist-info"))
    return {line.split("/")[0].split(".")[0] for text in records for line in text.splitlines()}


def _read(*parts: str) -> str:
    try:
        with io.FileIO(os.path.join(*parts)) as file:  # The program may have mocked open().
            return file.readall().decode("utf-8", "replace").strip()
    except OSError:
        return ""


def is_definition(obj: object) -> bool:
    """Whether an object is a *definition*: a function written in Python, or any class."""
    return type(obj) is FunctionType or issubclass(type(obj), type)


def is_user_object(obj: object) -> bool:
    """Whether an object is a function or class of the user's, or an instance of such a class."""
    if type(obj) is FunctionType:
        return is_user_namespace(obj.__globals__)
    kind = type(obj)
    return is_user_class(obj if issubclass(kind, type) else kind)  # type: ignore[arg-type]


def user_objects_among(alike: list[Any]) -> list[Any]:
    """Return the user's objects and mocks among objects of one type, testing each module once."""
    kind = type(alike[0])
    if kind is FunctionType:
        homes = {id(function.__globals__): function for function in alike}
        users = {home for home, function in homes.items() if is_user_object(function)}
        return [func for func in alike if id(func.__globals__) in users] if users else []
    if issubclass(kind, type):
        modules = dict(zip(map(module_name_of, alike), alike, strict=True))
        names = {name for name, cls in modules.items() if is_user_object(cls)}
        return [cls for cls in alike if module_name_of(cls) in names and not _is_compiled(cls)]
    is_mock = module_name_of(kind) == "unittest.mock" and hasattr(kind, "assert_called")
    return alike if is_mock or (is_user_class(kind) and not _is_compiled(kind)) else []


def _is_compiled(cls: type) -> bool:
    """Guess whether a class is an extension's: its module is unknown, and no method is Python."""
    if module_name_of(cls) in sys.modules:
        return False
    return FunctionType not in map(type, layout.class_dict(cls).values())


def defining_module(obj: Any) -> str:
    """Return the module that defines a function or class, or that of another object's class."""
    while type(obj) in (functools.partial, MethodType, classmethod, staticmethod):
        obj = obj.func if type(obj) is functools.partial else obj.__func__
    if type(obj) is FunctionType:
        return str(obj.__globals__.get("__name__"))
    return module_name_of(obj if issubclass(type(obj), type) else type(obj))


def home_of(value: object) -> str:
    """Name the module that a value is, or else the one that it comes from."""
    if issubclass(type(value), ModuleType):
        return str(namespace_of(value).get("__name__"))
    if type(value) is BuiltinFunctionType:
        return str(value.__module__)
    return defining_module(value)


def functions_in(namespace: Any) -> Iterator[FunctionType]:
    """Yield the functions among a module's globals or a class's attributes, and their methods."""
    module = namespace.get("__name__")
    for value in list(namespace.values()):
        is_local_class = issubclass(type(value), type) and defining_module(value) == module
        for member in layout.class_dict(value).values() if is_local_class else [value]:
            if type(member) in (classmethod, staticmethod):
                member = member.__func__
            while type(member) is FunctionType:
                yield member
                wrapped = member.__dict__.get("__wrapped__")
                member = None if wrapped is member else wrapped


mark_packages(_marks_in_environment())
