"""What the command has asked to be measured."""

from __future__ import annotations

import os

from .._records import NamedTuple

_PREFIX = "report:"


class Options(NamedTuple):
    prints: bool
    trace: str | None
    is_first: bool = True  # Whether this is the process that the command has started.

    @classmethod
    def checked(cls, prints: bool, trace: str | None) -> Options:
        """Raise ValueError now, and not after the run, if the trace could not be written."""
        if trace is None:
            return cls(prints, None)
        path = os.path.abspath(trace)
        if path.lower().endswith((".py", ".pyw")):
            raise ValueError(f"--trace would overwrite {trace}: give it a FILE such as trace.json")
        if os.path.isdir(path) or not os.access(os.path.dirname(path), os.W_OK | os.X_OK):
            raise ValueError(f"--trace cannot write {trace}: give it a file in a writable folder")
        return cls(prints, path)

    def as_task(self) -> str:
        return f"{_PREFIX}{self.prints:d}{self.is_first:d}{self.trace or ''}"

    @classmethod
    def from_task(cls, task: str) -> Options:
        text = task.removeprefix(_PREFIX)
        return cls(text[0] == "1", text[2:] or None, text[1] == "1")

    def trace_path(self) -> str | None:
        """Each process beneath the first, such as a rank, writes a file of its own."""
        if self.trace is None or self.is_first:
            return self.trace
        stem, extension = os.path.splitext(self.trace)
        return f"{stem}.{os.getpid()}{extension}"
