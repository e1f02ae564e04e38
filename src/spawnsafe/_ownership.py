"""Tells the user's modules, which travel by value, from libraries, which a worker imports."""

from __future__ import annotations

import atexit
import functools
import io
import itertools
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from operator import is_not
from types import FunctionType, ModuleType
from typing import Any

MAIN_NAMES = ("__main__", "__mp_main__")

BUNDLED_LIBRARIES = "spawnsafe-libraries.txt"  # Our hook puts this list in PyInstaller's bundles.

_SITE_FOLDERS = {"site-packages", "dist-packages"}
_ALWAYS_LIBRARIES = {"spawnsafe", "sitecustomize", "usercustomize"}
# Extension modules add helpers under these names to sys.modules, with no file.
_RUNTIME_PREFIXES = ("_", "cython_", "swig_", "pybind", "nanobind")
_EXTENSIONS = tuple(EXTENSION_SUFFIXES)
_STANDARD = os.path.dirname(getattr(os, "__file__", None) or sys.executable)
_judged: dict[str, ModuleType] = {}  # Modules that are known to be libraries.
atexit.register(_judged.clear)
OWN_VARIABLE, LIBRARIES_VARIABLE = "SPAWNSAFE_OWN_PACKAGES", "SPAWNSAFE_LIBRARIES"
# Whether each package that the user has marked is a library. The longest name comes first.
_marked: dict[str, bool] = {}
# Modules of libraries that a fresh import cannot make again, and which so travel by value.
by_value: set[str] = set()


def mark_packages(marks: dict[str, bool] | None = None) -> dict[str, bool]:
    """Take on a parent's marks, if they are given. Return those that hold."""
    if marks is not None and marks != _marked:
        _marked.clear()
        _marked.update(sorted(marks.items(), key=lambda mark: -len(mark[0])))
        _judged.clear()
        is_library_file.cache_clear()
    return _marked


def _marks_in_environment() -> dict[str, bool]:
    return {
        name: variable == LIBRARIES_VARIABLE
        for variable in (OWN_VARIABLE, LIBRARIES_VARIABLE)
        for name in os.environ.get(variable, "").replace(",", " ").split()
    }


def carry_if_configured(modules: dict[str, object]) -> None:
    """Have those go by value that use Django, if it has its settings.

    Their imports read those settings and register models, so they depend on the moment.
    """
    if _django_settings() is None:
        return
    for name, module in modules.items():
        namespace = namespace_of(module)
        homes = {name, *map(_home, list(namespace.values()))}
        uses_django = any(home.partition(".")[0] == "django" or home in by_value for home in homes)
        is_source = str(namespace.get("__file__")).endswith(".py")
        if is_source and uses_django and name.partition(".")[0] not in _ALWAYS_LIBRARIES:
            by_value.add(name)
            _judged.pop(name, None)


def is_django_app(name: str, path: str) -> bool:
    """Whether a module that is about to be imported is sure to go by value for that reason."""
    settings = _django_settings()
    if settings is None or not path.endswith(".py"):
        return False
    apps = ["django", *vars(settings).get("INSTALLED_APPS", ())]
    return name.partition(".")[0] in {str(app).partition(".")[0] for app in apps}


def _django_settings() -> object | None:
    settings = namespace_of(sys.modules.get("django.conf")).get("settings")
    wrapped: object = object() if settings is None else vars(settings).get("_wrapped", object())
    return None if type(wrapped) is object else wrapped


def _home(value: Any) -> str:
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    if issubclass(type(value), ModuleType):
        return str(namespace_of(value).get("__name__"))
    return module_name_of(value if issubclass(type(value), type) else type(value))


def namespace_of(module: object) -> dict[str, Any]:
    """Return a module's dict without waking a lazy module, or an empty one for a non-module."""
    if issubclass(type(module), ModuleType):
        namespace: dict[str, Any] = vars(ModuleType)["__dict__"].__get__(module)
        return namespace
    return {}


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
    if name in by_value:
        return True
    location = namespace.get("__file__")
    if name in MAIN_NAMES:  # A kernel, a debugger or coverage was that before it gave way.
        is_main = namespace is namespace_of(sys.modules.get("__main__"))
        return is_main or type(location) is not str or not _is_launcher(namespace, location)
    if type(location) is not str:
        location = _first_folder(namespace.get("__path__"))
    if location is not None:
        return not is_library_file(name, location)
    parent = name.rpartition(".")[0]
    if parent:
        return parent in sys.modules and is_user_module(parent)
    spec = namespace.get("__spec__")
    if spec is not None:
        loader = module_name_of(type(getattr(spec, "loader", None)))
        return loader != name and is_user_module(loader)
    return name not in sys.stdlib_module_names and not name.startswith(_RUNTIME_PREFIXES)


def _is_launcher(namespace: dict[str, Any], location: str) -> bool:
    in_use = namespace_of(sys.modules.get("__main__")).get("__file__")
    return location != in_use and is_library_file(namespace["__name__"], location)


def are_judged_libraries(names: list[str]) -> bool:
    """Whether `user_modules` has found all these to be libraries. That is quick to ask."""
    judged = map(_judged.get, names, itertools.repeat(_judged))
    return not any(map(is_not, map(sys.modules.get, names), judged))


def user_modules() -> dict[str, ModuleType]:
    """Return the user's modules by name, in the order in which their imports finished."""
    present = sys.modules.copy()
    modules = {}
    for name in itertools.compress(
        present, map(is_not, present.values(), map(_judged.get, present))
    ):
        if is_user_module(name):
            modules[name] = present[name]
        elif namespace_of(present[name]).get("__spec__") is not None:
            _judged[name] = present[name]
    for name in MAIN_NAMES:
        if name in modules:
            modules[name] = modules.pop(name)
    return modules


def is_user_class(cls: type) -> bool:
    """Whether a class was defined by the user's code."""
    name = module_name_of(cls)
    for home in (name, name.partition(".")[0]):  # numpy's recarray names a module that loads late.
        if home in sys.modules:
            return is_user_module(home)
    # Native types often name a module that does not exist; so do files loaded by their path.
    return bool(name) and type(vars(cls).get("__module__")) is str and "__weakref__" in dir(cls)


def module_name_of(cls: type) -> str:
    """Return a class's `__module__`, whatever its metaclass makes of that attribute."""
    try:
        name = vars(type)["__module__"].__get__(cls)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


@functools.cache
def is_library_file(name: str, path: str) -> bool:
    """Whether the module `name`, found at `path`, is one that a worker should import."""
    top = name.partition(".")[0]
    if top in _ALWAYS_LIBRARIES or path.endswith(_EXTENSIONS) or path in ("built-in", "frozen"):
        return True
    for package in _marked:
        if name == package or name.startswith(f"{package}."):
            return _marked[package]
    if name.endswith(("_pb2", "_pb2_grpc")):  # protoc writes these, and their classes live in C.
        return True
    if bundled_libraries():
        return top in bundled_libraries() or top in sys.stdlib_module_names or top[:3] == "pyi"
    if f"{os.sep}site-packages{os.sep}" in path and ".." not in path:  # The usual case, quickly.
        return True
    path = os.path.normcase(os.path.abspath(path))
    if _SITE_FOLDERS.intersection(path.split(os.sep)) or _is_under(path, _STANDARD):
        return True
    folders = (os.path.abspath(entry) for entry in sys.path if type(entry) is str)
    return any(_is_under(path, folder) and top in _installed_in(folder) for folder in folders)


@functools.cache
def bundled_libraries() -> frozenset[str]:
    """Return the top-level names of the libraries, if this is a bundle that was built with us."""
    folder = getattr(sys, "_MEIPASS", None)
    return frozenset(() if folder is None else _read(folder, BUNDLED_LIBRARIES).split())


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

    importlib.metadata would do, but this runs inside imports, and must not start any.
    """
    records = (_read(folder, e, "RECORD") for e in _entries(folder) if e.endswith(".dist-info"))
    return {line.split("/")[0].split(".")[0] for text in records for line in text.splitlines()}


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _read(*parts: str) -> str:
    try:
        with io.FileIO(os.path.join(*parts)) as file:  # The program may have mocked open().
            return file.readall().decode("utf-8", "replace").strip()
    except OSError:
        return ""


mark_packages(_marks_in_environment())
