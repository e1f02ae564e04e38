"""The public functions that make a context, explain an object, and correct a snapshot."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ._compat import lazy_install, requirements
from ._inspect.ownership import MAIN_NAMES, is_user_module
from ._launch import bootstrap
from ._snapshot import worker_options

if TYPE_CHECKING:
    from multiprocessing.context import SpawnContext
    from types import FrameType

    from ._diagnose.explain import Explanation

_State = TypeVar("_State")
_Made = TypeVar("_Made")
_Reader = TypeVar("_Reader")
_Setup = TypeVar("_Setup", bound=Callable[[], object])


def get_context(method: str | None = None) -> SpawnContext:
    """Return a multiprocessing context whose workers get fork's results. It patches nothing.

    `method` is "spawn", "forkserver", or None for the platform's best. Make the locks, queues
    and values that its workers share from this same context.
    """
    bootstrap.check_method(method)
    if method == "fork":
        raise ValueError(
            "real fork needs no context of ours: use multiprocessing.get_context('fork')"
        )
    if lazy_install.is_disabled() or requirements.is_compiled_by_nuitka():
        import multiprocessing

        if not lazy_install.is_disabled():
            requirements.warn_of_nuitka(method)
        return cast("SpawnContext", multiprocessing.get_context(method))
    from ._launch.public_context import CONTEXTS

    return cast("SpawnContext", CONTEXTS[method or bootstrap.default_method()])


def explain(obj: object, name: str | None = None) -> Explanation:
    """Say what stops an object from reaching a worker, and what makes it heavy.

    Nothing is started, and the object is not changed. Paths begin with `name`, which is by default
    that of the caller's variable. Print the result, or read its fields.
    """
    from ._diagnose.explain import explain_object

    if name is not None and not isinstance(name, str):
        raise TypeError(f"explain() takes a str as the name, but got a {type(name).__name__}")
    return explain_object(obj, name or variable_for(obj, sys._getframe(1)))


def variable_for(obj: object, caller: FrameType) -> str:
    """Return the name by which a frame knows an object."""
    code = caller.f_code
    variables = {**caller.f_globals, **caller.f_locals}
    mentioned = (*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names)
    names = (name for name in mentioned if name in variables and variables[name] is obj)
    return next(filter(str.isidentifier, names), "obj")  # pytest adds names like "@py_assert1".


def keep(*names: str) -> None:
    """Send these globals to every worker, even if no code there seems to name them.

    A name is that of a global of the calling module, or "module.name". For a path in a library,
    as `NotCarriedWarning` gives it, the change is sent although it would have been withheld.
    """
    _override("keep", names, travels=True)


def exclude(*names: str) -> None:
    """Never send these globals to a worker. One that uses them gets `NotCarriedError`.

    A name is that of a global of the calling module, or "module.name". A path in a library stays,
    with no warning, as a fresh import leaves it.
    """
    _override("exclude", names, travels=False)


def _override(function: str, names: tuple[str, ...], *, travels: bool) -> None:
    caller = sys._getframe(2).f_globals.get("__name__")
    variables, paths = {}, {}  # Nothing is recorded unless every name is good.
    for name in names:
        if not isinstance(name, str):
            raise TypeError(
                f'{function}() takes the names of globals, as in {function}("model"),'
                f" but got a {type(name).__name__}"
            )
        module, _, variable = name.rpartition(".")
        module = module or str(caller)
        if variable.isidentifier() and is_user_module(module):
            variables["__main__" if module in MAIN_NAMES else module, variable] = travels
        elif _is_in_library(name):
            paths[name] = travels
        else:
            raise ValueError(
                f"{function}() cannot use {name!r}: it is neither a global in one of the program's"
                " own imported modules, nor a path in an imported library"
            )
    worker_options.overrides.update(variables)
    worker_options.library_overrides.update(paths)


def _is_in_library(path: str) -> bool:
    """Whether a path leads into a library. A global that is not there yet may still be made."""
    package, *rest = path.partition("[")[0].split(".")
    is_library = package in sys.modules and not is_user_module(package)
    are_steps = all(step[:1].isidentifier() or step[:1] == "<" for step in rest)  # "<closure x>".
    return is_library and bool(rest) and are_steps


def register_adapter(
    module: str, capture: Callable[[], _State], restore: Callable[[_State], object]
) -> None:
    """Carry state that a library keeps where spawnsafe cannot see it.

    If `module` is imported, each snapshot calls `capture()` in the parent, and each worker calls
    `restore` with the result once it has imported the module. A later call for the same module
    replaces this one.
    """
    if not isinstance(module, str) or not callable(capture) or not callable(restore):
        raise TypeError("register_adapter() takes a module's name and two functions")
    worker_options.adapters[module] = (capture, restore)


def register_reader(
    cls: type[_Reader],
    capture: Callable[[_Reader], tuple[Any, ...]],
    reopen: Callable[..., _Reader],
) -> None:
    """Have workers open instances of `cls` again, each when it is first used.

    In the parent, `capture(obj)` returns `(path, *options)`, where `path` is None if there is no
    file. In a worker, `reopen(path, *options)` returns the new object. If the file has gone or
    changed, `NotCarriedError` is raised instead. A later call for the same class replaces this one.
    """
    from ._libraries import recorded_opens

    if not isinstance(cls, type) or not callable(capture) or not callable(reopen):
        raise TypeError("register_reader() takes a class and two functions")
    worker_options.readers[cls] = (capture, reopen)
    if not lazy_install.is_disabled():
        recorded_opens.watch_class(cls)


def remade(factory: Callable[..., _Made], /, *args: Any, **kwargs: Any) -> _Made:
    """Return `factory(*args, **kwargs)`, and have each worker make its own in the same way.

    That is for an object that cannot be copied, as in `self.tagger = remade(Tagger, "-Owakati")`.
    A worker makes the call when it first uses the object. A forked worker simply inherits it.
    """
    from ._libraries import makings

    if not callable(factory):
        raise TypeError(
            "remade() takes a class or function and its arguments, as in remade(Tagger, options),"
            f" but got a {type(factory).__name__}"
        )
    made = factory(*args, **kwargs)
    if not lazy_install.is_disabled():
        makings.remember(made, factory, args, kwargs)
    return made


def register_setup(function: _Setup) -> _Setup:
    """Call `function()` in each worker, forked or started from a snapshot, just before its target.

    Returns the function, and so can be used as a decorator.
    """
    if not callable(function):
        raise TypeError(f"register_setup() takes a function, but got a {type(function).__name__}")
    if function not in worker_options.setups:
        worker_options.setups.append(function)
    return function
