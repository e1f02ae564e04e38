"""Passes `spawnsafe run` on to the Python programs that this one starts.

The variables for that are in the process's real environment, which children inherit, and not in
`os.environ`, so the program sees what it would under `python`. They are therefore added where it
hands a child an environment of its own.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from .._compat import imports, monkeypatch
from .._launch import bootstrap

_putenv, _unsetenv = os.putenv, os.unsetenv


def pass_on(run_options: bootstrap.RunOptions) -> None:
    """Do so until the patches are undone."""
    method, chose_seed = bootstrap.run_options.value = run_options
    _put_search_path(os.environ.get("PYTHONPATH"))
    _putenv(bootstrap.METHOD_VARIABLE, method or bootstrap.BEST)
    if chose_seed:
        _putenv(bootstrap.SEED_VARIABLE, bootstrap.hash_seed.value)
    monkeypatch.on_undo(_withdraw)
    monkeypatch.replace(os, "putenv", _keeping_search_path(os.putenv))
    monkeypatch.replace(os, "unsetenv", _keeping_search_path(os.unsetenv))
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        if hasattr(os, name):
            monkeypatch.replace(os, name, _passing_on(getattr(os, name), at=2))
    imports.when_imported("subprocess", _patch_subprocess)


def _withdraw() -> None:
    bootstrap.run_options.value = None
    for name in ("PYTHONPATH", bootstrap.METHOD_VARIABLE, bootstrap.SEED_VARIABLE):
        if name in os.environ:
            _putenv(name, os.environ[name])
        else:
            _unsetenv(name)


def _put_search_path(given: str | None) -> None:
    _putenv("PYTHONPATH", bootstrap.search_path_with_startup(given))


def _keeping_search_path(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def change(name: Any, /, *value: Any) -> None:
        stock(name, *value)
        if bootstrap.run_options.value is not None and os.fsdecode(name) == "PYTHONPATH":
            _put_search_path(os.fsdecode(value[0]) if value else None)

    return change


def _patch_subprocess() -> None:
    popen = sys.modules["subprocess"].Popen
    monkeypatch.replace(popen, "_execute_child", _passing_on(popen._execute_child, at=7))


def _passing_on(stock: Callable[..., Any], *, at: int) -> Callable[..., Any]:
    """Wrap a function that takes a command second, and an environment at this place."""

    @functools.wraps(stock)
    def start(*args: Any, **kwargs: Any) -> Any:
        if len(args) > at:
            args = (*args[:at], _for_child(args[1], args[at]), *args[at + 1 :])
        elif "env" in kwargs and len(args) > 1:
            kwargs["env"] = _for_child(args[1], kwargs["env"])
        return stock(*args, **kwargs)

    return start


def _for_child(command: Any, given: Any) -> Any:
    """An environment that was built from nothing is meant to be exact, unless it is Python's."""
    if bootstrap.run_options.value is None or not isinstance(given, Mapping):
        return given
    try:
        environment = {os.fsdecode(k): os.fsdecode(v) for k, v in given.items()}
        first = command[0] if isinstance(command, (list, tuple)) else command
        is_python = os.path.basename(os.fsdecode(first)).lower().startswith("python")
    except (TypeError, IndexError):  # The stock function will say what is wrong.
        return given
    is_copy = 2 * len(environment.items() & os.environ.items()) >= len(os.environ)
    if bootstrap.METHOD_VARIABLE in environment or not (is_python or is_copy):
        return given
    return bootstrap.under_run(environment, bootstrap.run_options.value[0])
