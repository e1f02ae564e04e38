"""`spawnsafe run`: hands the program to a real `python SCRIPT`, with spawnsafe installed first.

So argv, `sys.path[0]`, tracebacks and exit status are Python's own. A new interpreter is needed
anyway, since parent and workers can agree on `hash(str)` only if the seed is chosen before start.
The environment alone carries the request, and `startup/sitecustomize.py` acts on it.
"""

from __future__ import annotations

import os
import sys

from .._compat import lazy_install
from .._launch import bootstrap

_PYTHON_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz", ".pyzw", ".zip", ".ipynb")
_BINARY_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # ELF, and two of Mach-O.
# It binds no name, since the cells run in the same `__main__`.
_RUN_NOTEBOOK = (
    "__import__('importlib').import_module('spawnsafe._cli.notebook_runner')"
    ".run(__import__('sys').argv.pop(1))"
)
_SIMPLE_FLAGS = set("bBEiIOPqsu")  # Options of `python` that take no value.


def run(python: str, method: str | None, program: list[str], task: str | None) -> int:
    """Replace this process with the program. On Windows, wait and return its exit status."""
    command, environment = prepare(python, method, program, task)
    try:
        if sys.platform == "win32":
            from .child_process import run_on_windows

            return run_on_windows(command, environment)
        else:
            import _signal  # type: ignore[import-not-found,unused-ignore]  # `signal` is slower.

            # Python ignores these two signals, and a shell script would inherit that.
            for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
                _signal.signal(number, _signal.SIG_DFL)
            os.execve(command[0], command, environment)
    except OSError as error:
        print(f"spawnsafe run: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 2


def prepare(
    python: str, method: str | None, program: list[str], task: str | None
) -> tuple[list[str], dict[str, str]]:
    """Return the command and the environment that run a program with spawnsafe."""
    if program[0] == "--" and find_command(python, program[1]):
        program = program[1:]
    if path := find_command(python, program[0]):
        executable, flags, rest = _split_flags(path, program[1:])
    else:
        is_notebook = program[0].lower().endswith(".ipynb")
        rest = ["-c", _RUN_NOTEBOOK, *program] if is_notebook else program
        executable, flags = python, _interpreter_flags() if python == sys.executable else []
    environment = dict(os.environ)
    if not lazy_install.is_disabled():
        # These flags would hide our PYTHONPATH and PYTHONHASHSEED. For the same effect without
        # them, remove the user's variables, and give the other flags that -I implies.
        if "-E" in flags or "-I" in flags:
            environment = {k: v for k, v in environment.items() if not k.startswith("PYTHON")}
            isolation = ["-s", *["-P"] * (sys.version_info >= (3, 11))] if "-I" in flags else []
            flags = [flag for flag in flags if flag not in ("-E", "-I")] + isolation
        environment = bootstrap.environment_under_run(environment, method, task)
    return [executable, *flags, *rest], environment


def _interpreter_flags() -> list[str]:
    """Return this interpreter's options, as in `python -O -m spawnsafe run`, to pass them on."""
    flags = ["-u"] if getattr(sys.stdout, "write_through", False) else []
    if sys.orig_argv[1:2] in (["-m"], sys.argv[:1]):  # `python` was given no options.
        return flags
    from .._compat import mp

    return [*mp.interpreter_flags(), *flags]


def find_command(python: str, word: str) -> str | None:
    """Return the file to execute, or None for a program that is to be given to `python`."""
    is_script = os.path.isfile(word) and word.lower().endswith(_PYTHON_SUFFIXES)
    if word.startswith("-") or is_script:
        return None
    if os.path.isfile(word):
        return os.path.abspath(word) if _is_other_executable(word) else None
    if any(os.path.exists(os.path.join(word, f"__main__.{end}")) for end in ("py", "pyc")):
        return None
    import shutil
    import sysconfig

    # The environment's own folders come first, since it may not have been activated.
    beside = os.path.dirname(python)
    is_ours = python == sys.executable
    scripts = sysconfig.get_path("scripts") if is_ours else os.path.join(beside, "Scripts")
    folders = [scripts, beside, *os.get_exec_path()]
    path = shutil.which(word, path=os.pathsep.join(folders))
    return path and os.path.abspath(path)


def _is_other_executable(path: str) -> bool:
    """Whether a file is a program of its own, rather than a script for Python."""
    if sys.platform == "win32":
        return path.lower().endswith((".exe", ".bat", ".cmd"))
    line = _first_line(path) if os.access(path, os.X_OK) else b""
    if line.startswith(b"#!"):
        return b"python" not in line
    return line.startswith(_BINARY_STARTS)


def _first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(4096)
    except OSError:
        return b""


def _split_flags(command: str, arguments: list[str]) -> tuple[str, list[str], list[str]]:
    """Return the executable, Python's flags and the rest, if the flags include -E or -I.

    They may be in `arguments`, or in a `#!` line as pipx writes it. With neither, nothing is split.
    """
    line = _first_line(command)
    words = [*os.fsdecode(line[2:]).split(), command] if line.startswith(b"#!") else [command]
    interpreter, *rest = [*words, *arguments]
    flags = []
    while rest and rest[0][:1] == "-" and rest[0][1:] and set(rest[0][1:]) <= _SIMPLE_FLAGS:
        flags += [f"-{letter}" for letter in rest.pop(0)[1:]]
    is_python = os.path.basename(interpreter).lower().startswith("python")
    is_isolated = is_python and not {"-E", "-I"}.isdisjoint(flags)
    return (interpreter, flags, rest) if is_isolated else (command, [], arguments)
