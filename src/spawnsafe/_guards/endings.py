"""The errors for a worker that has died, and for a message that could not be loaded."""

from __future__ import annotations

import functools
import signal
import sys
from typing import Any

from .._errors import NotCarriedError
from .._pickling import commit
from .._pickling.tombstone import summary

_MEMORY = (
    "That is how the system ends a process when memory runs out. Use fewer workers or smaller"
    " tasks, unless something else sent the signal."
)
_CRASH = "That is a crash in C code. Set PYTHONFAULTHANDLER=1 to see where."
_BY_SIGNAL = {
    "SIGKILL": _MEMORY,
    "SIGBUS": "A mapped file has shrunk, or /dev/shm is full. In Docker, raise --shm-size.",
    **dict.fromkeys(("SIGSEGV", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP"), _CRASH),
}
_BY_STATUS = {  # Windows' codes.
    0xC0000005: ("an access violation", _CRASH),
    0xC00000FD: ("a stack overflow", _CRASH),
    0xC0000409: ("an abort", _CRASH),
    0xC0000374: ("a corrupt heap", _CRASH),
    0xC0000017: ("a lack of memory", "Use fewer workers, or a larger page file."),
    0xC000012D: ("a full page file", "Use fewer workers, or a larger page file."),
    0xC000013A: ("Ctrl-C", "Nothing needs mending."),
}


def _describe_exit(code: int) -> tuple[str, str]:
    """Return how a process has ended, as the rest of a sentence, and what to look into."""
    status = code & 0xFFFFFFFF
    if sys.platform == "win32" and status in _BY_STATUS:
        cause, remedy = _BY_STATUS[status]
        return f"was ended by {cause} (exit code 0x{status:X})", remedy
    if code >= 0:
        remedy = "Look for a call of sys.exit() or os._exit(), or for its own error above."
        return f"exited with code {code}", remedy
    name = next((each.name for each in signal.Signals if each == -code), "a signal")
    return (
        f"was killed by {name} (signal {-code})",
        _BY_SIGNAL.get(name, "Find what sent it: the task, a time limit or another program."),
    )


def death(pid: int | None, code: int, doing: str) -> str:
    """Return the message for a worker that has died."""
    how, remedy = _describe_exit(code)
    return f"Worker process {pid} {how}{doing}.\n  {remedy}"


def not_loaded(what: str, error: BaseException, *, in_executor: bool = False) -> Exception:
    """Return the error for a "task" or a "result" whose unpickling has raised."""
    where = "the worker" if what == "task" else "the parent"
    remedy = "Mend the __setstate__ or __reduce__ that raises, or send plain values."
    if isinstance(error, (ImportError, AttributeError)):
        remedy = f"If {where} lacks a module or a name, define it before the pool is made."
    text = (
        f"A {what} could not be loaded in {where}.\n"
        f"  Loading it raised {summary(error)}\n  {commit.advice(error) or remedy}"
    )
    made = _for_executor(text) if in_executor else NotCarriedError(text)
    made.__cause__ = error.__cause__ if what == "task" else error  # With the worker's traceback.
    return made


def _for_executor(text: str) -> Exception:
    error: Exception = _executors_class()(text)
    return error


@functools.cache
def _executors_class() -> Any:
    """A stock executor breaks on such a message, so programs catch `BrokenProcessPool` for it."""
    from concurrent.futures.process import BrokenProcessPool

    body = {"__module__": "spawnsafe", "__reduce__": lambda self: (_for_executor, self.args)}
    return type("NotCarriedError", (NotCarriedError, BrokenProcessPool), body)
