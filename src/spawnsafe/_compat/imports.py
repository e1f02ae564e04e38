"""Watches imports, so that a module can be patched, or looked at, as soon as it has loaded."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from importlib.machinery import ModuleSpec
from typing import Any

from .. import _state
from .lazy_install import stock_load as _stock_load

Observer = Callable[[ModuleSpec], AbstractContextManager[object]]

_machinery: Any = sys.modules["_frozen_importlib"]
_waiting: dict[str, list[Callable[[], object]]] = _state.own({})
_loading: set[str] = _state.own(set())
_lazy_modules: dict[str, Any] = _state.own({})
_observer: _state.Value[Observer] = _state.Value(nullcontext)
around: _state.Value[Observer] = _state.Value(
    nullcontext
)  # It surrounds the observers, and the callbacks too.
observers: list[Observer] = _state.own([])  # These stay, whatever `watch` is given.


def _load(spec: ModuleSpec) -> object:
    with around.value(spec):
        return _observed_load(spec)


def _observed_load(spec: ModuleSpec) -> object:
    _loading.add(spec.name)
    try:
        with _observer.value(spec), ExitStack() as stack:
            for observer in observers:
                stack.enter_context(observer(spec))
            module = _stock_load(spec)
    finally:
        _loading.discard(spec.name)
    for callback in _waiting.pop(spec.name, ()):
        callback()
    return module


# Tracebacks, and the stack level of a warning, skip importlib's frames by their file name.
for _function in (_load, _observed_load):
    _function.__code__ = _function.__code__.replace(co_filename=_stock_load.__code__.co_filename)


def watch(observer: Observer = nullcontext) -> None:
    """Run every import from now on inside `observer(spec)`."""
    _observer.value = observer
    _machinery._load_unlocked = _load


def unwatch() -> None:
    """Give the import system back, and forget the callbacks that still wait."""
    _waiting.clear()
    _machinery._load_unlocked = _stock_load


def is_loaded(name: str) -> bool:
    """Whether a module's import has ended."""
    return name in sys.modules and name not in _loading and name not in _lazy_modules


def add_lazy_modules(placeholders: dict[str, Any]) -> None:
    """Put objects in `sys.modules` for the modules that are missing there."""
    _lazy_modules.update((k, v) for k, v in placeholders.items() if k not in sys.modules)
    sys.modules.update(_lazy_modules)


def remove_lazy_modules() -> None:
    """Take those out again."""
    while _lazy_modules:
        name, placeholder = _lazy_modules.popitem()
        if sys.modules.get(name) is placeholder:
            del sys.modules[name]


def when_imported(name: str, callback: Callable[[], object]) -> None:
    """Call back now if the module is loaded, and otherwise when it is. Needs `watch()`."""
    if is_loaded(name):
        callback()
    else:
        _waiting.setdefault(name, []).append(callback)


def mark_callbacks() -> Callable[[], None]:
    """Return a function that forgets the callbacks which are added from now on."""
    before = {name: callbacks[:] for name, callbacks in _waiting.items()}

    def undo() -> None:
        _waiting.clear()
        _waiting.update({name: callbacks[:] for name, callbacks in before.items()})

    return undo
