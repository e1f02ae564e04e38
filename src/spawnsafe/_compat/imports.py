"""Watches imports, so that a module can be patched, or its baseline recorded, once it has loaded.

`install()` turns this on in the parent, as do the fork server and reusable workers for themselves.
`watch` replaces `importlib._bootstrap._load_unlocked`, through which CPython executes each new
module. Unlike a finder in `sys.meta_path`, this leaves every module's spec and loader as they are.
"""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec
from typing import Any

from .. import _state
from .lazy_install import importlib_bootstrap, stock_load

Observer = Callable[[ModuleSpec], AbstractContextManager[object]]

# Each import runs inside these context managers, outermost first. Only `around` is still open while
# the callbacks of `when_imported` run. A worker sets it, to hide its lazy modules from the import.
around: _state.Value[Observer] = _state.Value(nullcontext)
_watcher: _state.Value[Observer] = _state.Value(nullcontext)  # The argument of `watch`.
observers: list[Observer] = _state.container([])  # `spawnsafe check` adds to these.

_callbacks: dict[str, list[Callable[[], object]]] = _state.container({})  # By awaited module.
_loading: set[str] = _state.container(set())
_lazy_modules: dict[str, Any] = _state.container({})
_once_lazy: set[str] = _state.container(set())


def _load(spec: ModuleSpec) -> object:
    if _once_lazy and spec.name.rpartition(".")[0] in _once_lazy and is_loaded(spec.name):
        return sys.modules[spec.name]  # Asking its lazy package for `__path__` has imported it.
    # The contexts are not shown an import's exception, which `contextlib` would alter. And an
    # `ExitStack` would add 2% to the time that imports take.
    outer, entered = around.value(spec), []
    outer.__enter__()
    try:
        try:
            _loading.add(spec.name)
            for observer in (_watcher.value, *observers):
                (context := observer(spec)).__enter__()
                entered.append(context)
            module = stock_load(spec)
        finally:
            try:
                while entered:
                    entered.pop().__exit__(None, None, None)
            finally:
                _loading.discard(spec.name)
        for callback in _callbacks.pop(spec.name, ()):
            callback()
        return module
    finally:
        outer.__exit__(None, None, None)


# Tracebacks, and the stack level of a warning, skip importlib's frames by their file name.
_load.__code__ = _load.__code__.replace(co_filename=stock_load.__code__.co_filename)


def watch(observer: Observer = nullcontext) -> None:
    """Run every later import inside `with observer(spec)`. Each call replaces the last observer."""
    _watcher.value = observer
    importlib_bootstrap._load_unlocked = _load


def unwatch() -> None:
    """Restore the stock import system, and forget the pending callbacks of `when_imported`."""
    _callbacks.clear()
    _watcher.value = nullcontext
    importlib_bootstrap._load_unlocked = stock_load


def is_loaded(name: str) -> bool:
    """Whether a module's import has finished. A lazy module's import has not even begun."""
    return name in sys.modules and name not in _loading and name not in _lazy_modules


def in_other_threads() -> set[str]:
    """Return the modules that other threads are importing now. This needs no `watch()`."""
    locks = ((name, ref()) for name, ref in importlib_bootstrap._module_locks.copy().items())
    return {name for name, lock in locks if lock and lock.owner not in (None, _thread.get_ident())}


def add_lazy_modules(placeholders: dict[str, Any]) -> None:
    """Fill gaps in `sys.modules` with *lazy modules*: stand-ins for a worker's late imports."""
    _lazy_modules.update((k, v) for k, v in placeholders.items() if k not in sys.modules)
    _once_lazy.update(_lazy_modules)
    sys.modules.update(_lazy_modules)


def remove_lazy_modules() -> None:
    """Take out of `sys.modules` what `add_lazy_modules` put there."""
    while _lazy_modules:
        name, placeholder = _lazy_modules.popitem()
        if sys.modules.get(name) is placeholder:
            del sys.modules[name]


def when_imported(name: str, callback: Callable[[], object]) -> None:
    """Call back now if the module is loaded, and otherwise when it is. Needs `watch()`."""
    if is_loaded(name):
        callback()
    else:
        _callbacks.setdefault(name, []).append(callback)


def mark_callbacks() -> Callable[[], None]:
    """Save the pending callbacks. A reusable DataLoader worker calls the result to restore them."""
    before = {name: callbacks[:] for name, callbacks in _callbacks.items()}

    def undo() -> None:
        _callbacks.clear()
        _callbacks.update({name: callbacks[:] for name, callbacks in before.items()})

    return undo


@_state.on(_state.AFTER_FORK)
def _forget_imports_of_other_threads() -> None:
    """Let a forked child import afresh what another thread was importing at the fork.

    That thread is gone, so the child would wait for ever for the module's lock. Our code imports
    spawnsafe's and the standard library's modules on first use, in any thread. Other modules are
    left as fork leaves them, since running one of those twice could change the program's result.
    """
    for name, reference in list(importlib_bootstrap._module_locks.items()):
        package, lock = name.partition(".")[0], reference()
        is_repeatable = package == "spawnsafe" or package in sys.stdlib_module_names
        if not is_repeatable or lock is None or lock.owner == _thread.get_ident():
            continue
        del importlib_bootstrap._module_locks[name]
        _loading.discard(name)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            # Its submodules go too, since only their imports make them attributes of a package.
            for dropped in [other for other in sys.modules if f"{other}.".startswith(f"{name}.")]:
                del sys.modules[dropped]


def restore_own_modules() -> None:
    """Put back in `sys.modules` those of our modules that the program has taken out.

    `mock.patch.dict(sys.modules)` drops all that was imported inside its block. Pickle could then
    not find our functions by name. Each module is still an attribute of its package.
    """
    packages = [sys.modules.get("spawnsafe")]
    for package in filter(None, packages):
        for name, module in list(vars(package).items()):
            if type(module) is type(sys) and module.__name__ == f"{package.__name__}.{name}":
                sys.modules.setdefault(module.__name__, module)
                packages += [module] if hasattr(module, "__path__") else []
