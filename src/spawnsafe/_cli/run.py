"""`spawnsafe run`: hands the program to a real `python SCRIPT`, with spawnsafe installed first.

So argv, `sys.path[0]`, tracebacks and exit status are Python's own. A new interpreter is needed
anyway, since parent and workers can agree on `hash(str)` only if the seed is chosen before start.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

from .._compat import lazy_install
from .._launch import bootstrap

# SECTION: Works out what `spawnsafe run PROGRAM` is to start: this interpreter, or a command.


_FOR_PYTHON = (".py", ".pyw", ".pyc", ".pyz", ".pyzw", ".zip")


def find_command(word: str) -> str | None:
    """Return the file to execute, or None for a program that is to be given to this Python."""
    is_script = os.path.isfile(word) and word.lower().endswith(_FOR_PYTHON)
    if word.startswith("-") or is_script:
        return None
    if os.path.isfile(word):
        return os.path.abspath(word) if _is_foreign(word) else None
    if any(os.path.exists(os.path.join(word, f"__main__.{end}")) for end in ("py", "pyc")):
        return None
    import shutil
    import sysconfig

    # The environment need not be activated.
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), *os.get_exec_path()]
    found = shutil.which(word, path=os.pathsep.join(folders))
    return found and os.path.abspath(found)


def _is_foreign(path: str) -> bool:
    if sys.platform == "win32":
        return path.lower().endswith((".exe", ".bat", ".cmd"))
    line = _first_line(path) if os.access(path, os.X_OK) else b""
    if line.startswith(b"#!"):
        return b"python" not in line
    return line.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"))  # And Mach-O.


def _first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(4096)
    except OSError:
        return b""


def split_options(command: str, arguments: list[str]) -> tuple[str, list[str], list[str]]:
    """Return what to execute, Python's options if they make it ignore PYTHONPATH, and the rest.

    Those are in `python -I`, or in a script's first line, as pipx writes it.
    """
    line = _first_line(command)
    words = [*os.fsdecode(line[2:]).split(), command] if line.startswith(b"#!") else [command]
    interpreter, *rest = [*words, *arguments]
    flags = []
    while rest and rest[0][:1] == "-" and rest[0][1:] and set(rest[0][1:]) <= set("bBEiIOPqsu"):
        flags += [f"-{letter}" for letter in rest.pop(0)[1:]]
    is_python = os.path.basename(interpreter).lower().startswith("python")
    is_deaf = is_python and not {"-E", "-I"}.isdisjoint(flags)
    return (interpreter, flags, rest) if is_deaf else (command, [], arguments)


# SECTION: Runs a program beneath a command that has something to say when it has ended.


def execute(command: list[str], environment: dict[str, str]) -> int:
    """Run a command on this process's streams, and return its exit status."""
    with subprocess.Popen(command, env=environment) as child, passing_signals(child):
        return child.wait()


@contextlib.contextmanager
def passing_signals(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Have the child end when this process is told to."""
    if sys.platform == "win32":
        from .._compat import windows

        windows.end_with_this_process(int(child._handle))  # type: ignore[attr-defined]
    stopping = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    before = {n: signal.signal(n, lambda number, _: child.send_signal(number)) for n in stopping}
    before[signal.SIGINT] = signal.signal(
        signal.SIGINT, lambda *_: None
    )  # The program gets it too.
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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
    if program[0] == "--" and find_command(program[1]):
        program = program[1:]
    found = find_command(program[0])
    if found is None:
        executable, flags, rest = sys.executable, _interpreter_flags(), program
    else:
        executable, flags, rest = split_options(found, program[1:])
    environment = dict(os.environ)
    if not lazy_install.is_disabled():
        if "-E" in flags or "-I" in flags:  # We need two variables read, so the others are removed.
            environment = {k: v for k, v in environment.items() if not k.startswith("PYTHON")}
            isolation = ["-s", *["-P"] * (sys.version_info >= (3, 11))] if "-I" in flags else []
            flags = [flag for flag in flags if flag not in ("-E", "-I")] + isolation
        environment = bootstrap.under_run(environment, method, task)
    return [executable, *flags, *rest], environment


def _execute(command: list[str], environment: dict[str, str]) -> int:
    if sys.platform == "win32":
        from .run_windows import supervise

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
    from .._compat import mp

    return [*mp.interpreter_flags(), *flags]
