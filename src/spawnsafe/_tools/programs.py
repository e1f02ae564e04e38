"""Works out what `spawnsafe run PROGRAM` is to start: this interpreter, or a command."""

from __future__ import annotations

import os
import sys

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
