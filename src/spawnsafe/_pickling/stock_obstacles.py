"""Says why plain pickle refuses an object, and what to change, for each kind of object."""

from __future__ import annotations

import sys
from typing import Any

from .._cpython import layout
from .._ownership import namespace_of
from . import names, sites
from .tombstone import Obstacle, summary

_BY_INHERITANCE = (
    "Give it to the worker as it starts (in args or initargs), or use a Manager's in its place."
)
_REBUILD = (
    "Create it in the worker, or give the class that holds it a __getstate__ and a __setstate__"
    " that drop it and make it again."
)
_THREADS = "Create it in the worker. To share one between processes, use multiprocessing's."
_GENERATOR = "Send a list of its items, or the function that makes it."
_WEAK = "Hold the object itself, or drop the reference in __getstate__."
_CONNECTION = "Keep what is needed to open it, and open it in the worker."
# By the start of the qualified name of the object's class, or of one of its bases.
_REMEDIES = {
    "builtins.generator": _GENERATOR,
    "builtins.async_generator": _GENERATOR,
    "builtins.coroutine": "Send the function and its arguments, and call it in the worker.",
    "builtins.module": "Import the module where it is used, and do not store it.",
    "builtins.dict_": "Wrap it in list().",
    "builtins.odict_": "Wrap it in list().",
    "builtins.mappingproxy": "Wrap it in dict().",
    "builtins.memoryview": "Wrap it in bytes().",
    "builtins.traceback": "Send the text that traceback.format_exc() gives.",
    "builtins.frame": "Send the values that are needed from it.",
    "_thread._local": "Create it in the worker, or make it a global of its module.",
    "_thread.": _THREADS,
    "_queue.": _THREADS,
    "_io.": "Keep the file's path, and open it in the worker.",
    "mmap.": "Keep the file's path, and map it in the worker.",
    "weakref.": _WEAK,
    "sqlite3.": _CONNECTION,
    "ssl.": _CONNECTION,
    "h5py.": _CONNECTION,
    "multiprocessing.pool.": "Keep the pool out of what its tasks hold, such as self.",
    "multiprocessing.": _BY_INHERITANCE,
    "multiprocess.": _BY_INHERITANCE,
}


class Nameless(Exception):
    """Pickle would send an object by a name that does not lead to it."""


def describe(obj: Any, error: BaseException, *, as_message: bool) -> Obstacle:
    """Return the obstacle for an object at which pickling has raised."""
    if isinstance(error, Nameless):
        return _without_name(obj, error.args[0])
    site = sites.of_definition(obj)
    bases = [".".join(names.name_of(base)) for base in layout.class_field(type(obj), "__mro__")]
    remedies = (text for base in bases for key, text in _REMEDIES.items() if base.startswith(key))
    remedy = next(remedies, None)
    what = names.describe(type(obj)) + (f", made at {site}" if site else "")
    if remedy is None:
        return Obstacle(f"It is {what}, and pickling it raises {summary(error)}", _REBUILD)
    if as_message and bases[0].startswith(("_thread.", "_io.")):
        remedy += " A global, or one of the initargs, would reach the worker."
    return Obstacle(f"It is {what}, and pickle cannot send those.", remedy)


def _without_name(obj: Any, qualified: str) -> Obstacle:
    is_class = issubclass(type(obj), type)
    kind, site = "class" if is_class else "function", sites.of_definition(obj)
    at = f", defined at {site}" if site else ""
    bind = "" if is_class else ", and bind what it captures with functools.partial"
    if qualified.endswith("<lambda>"):
        return Obstacle(
            f"It is a lambda{at}, and pickle sends functions by name.",
            f"Make it a def at the top level of a module{bind}.",
        )
    if "<locals>" in qualified:
        return Obstacle(
            f"It is the local {kind} {qualified}{at}, which another process cannot import.",
            f"Move it to the top level of its module{bind}.",
        )
    module = getattr(obj, "__module__", None)
    held = list(namespace_of(sys.modules.get(module or "")).items())
    alias = next((name for name, value in held if value is obj), None)
    if alias is not None:
        return Obstacle(
            f"It is a {kind} that calls itself {qualified}{at}, but its module has it as {alias}.",
            f"Give it the name {alias!r} where it is made.",
        )
    return Obstacle(
        f"It is the {kind} {qualified}{at}, but {module}.{qualified} is missing or something else.",
        "Define it once, at the top level of a module, and let no decorator or reload replace it.",
    )
