"""`spawnsafe run`: hands the program to a real `python SCRIPT`, with spawnsafe installed first.

So argv, `sys.path[0]`, tracebacks and exit status are Python's own. A new interpreter is needed
anyway, since parent and workers can agree on `hash(str)` only if the seed is chosen before start.
"""

from __future__ import annotations

import os
import sys

from .. import _switches
from .._launch import bootstrap
from . import programs


def run(method: str | None, program: list[str], task: str | None = None) -> int:
    """Run a program, and return its exit status where this process is still there."""
    command, environment = prepare(method, program, task)
    try:
        return _execute(command, environment)
    except OSError as error:
        print(f"spawnsafe run: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 2


def prepare(
    method: str | None, program: list[str], task: str | None
) -> tuple[list[str], dict[str, str]]:
    """Return the command and the environment that run a program with spawnsafe."""
    if program[0] == "--" and programs.find_command(program[1]):
        program = program[1:]
    found = programs.find_command(program[0])
    if found is None:
        executable, flags, rest = sys.executable, _interpreter_flags(), program
    else:
        executable, flags, rest = programs.split_options(found, program[1:])
    environment = dict(os.environ)
    if not _switches.is_disabled():
        if "-E" in flags or "-I" in flags:  # We need two variables read, so the others are removed.
            environment = {k: v for k, v in environment.items() if not k.startswith("PYTHON")}
            isolation = ["-s", *["-P"] * (sys.version_info >= (3, 11))] if "-I" in flags else []
            flags = [flag for flag in flags if flag not in ("-E", "-I")] + isolation
        environment = bootstrap.under_run(environment, method, task)
    return [executable, *flags, *rest], environment


def _execute(command: list[str], environment: dict[str, str]) -> int:
    if sys.platform == "win32":
        from .supervise import supervise

        return supervise(command, environment)
    else:
        import _signal  # type: ignore[import-not-found,unused-ignore]

        # Python ignores these, and a shell script would inherit that.
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        os.execve(command[0], command, environment)


def _interpreter_flags() -> list[str]:
    flags = ["-u"] if getattr(sys.stdout, "write_through", False) else []
    if sys.orig_argv[1:2] in (["-m"], sys.argv[:1]):  # None were given, and variables carry over.
        return flags
    from .._cpython import mp

    return [*mp.interpreter_flags(), *flags]
