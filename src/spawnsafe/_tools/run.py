"""`spawnsafe run`: hands the program to a real `python SCRIPT`, with spawnsafe installed first.

So argv, `sys.path[0]`, tracebacks and exit status are Python's own. A new interpreter is needed
anyway, since parent and workers can agree on `hash(str)` only if the seed is chosen before start.
"""

from __future__ import annotations

import os
import sys

from .._launch import bootstrap

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def run(method: str | None, program: list[str]) -> int:
    """Run `python *program`, and return its exit status where this process is still there."""
    environment = dict(os.environ)
    flags = _interpreter_flags()
    if sys.flags.ignore_environment:  # We need two variables read, so the others are removed.
        environment = {k: v for k, v in environment.items() if not k.startswith("PYTHON")}
        isolation = ["-s", *["-P"] * (sys.version_info >= (3, 11))] if "-I" in flags else []
        flags = [flag for flag in flags if flag not in ("-E", "-I")] + isolation
    if getattr(sys.stdout, "write_through", False):
        flags.append("-u")
    if environment.get("PYTHONHASHSEED", "random") in ("random", ""):
        environment.update(PYTHONHASHSEED=bootstrap.new_hash_seed(), SPAWNSAFE_CHOSE_SEED="1")
    search_path = environment.get("PYTHONPATH")
    environment["PYTHONPATH"] = (
        _STARTUP if search_path is None else _STARTUP + os.pathsep + search_path
    )
    if search_path == "":  # An empty entry would put the current folder on the path.
        environment["PYTHONPATH"] = _STARTUP
    environment["SPAWNSAFE_START_METHOD"] = method or ""
    command = [sys.executable, *flags, *program]
    if sys.platform == "win32":
        from .supervise import supervise

        return supervise(command, environment)
    else:
        os.execve(sys.executable, command, environment)


def _interpreter_flags() -> list[str]:
    if sys.orig_argv[1:2] in (["-m"], sys.argv[:1]):  # None were given, and variables carry over.
        return []
    from .._cpython import mp

    return mp.interpreter_flags()
