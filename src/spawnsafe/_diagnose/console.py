"""Prints the output of the command line and of reports, never reading any text as markup."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import IO

from .._compat import dependencies

Line = Sequence[tuple[str, str]]  # Pieces of text, each with a `rich` style.
_USUAL_WIDTH = 100


def width_of(stream: IO[str]) -> int:
    """Return the columns that lines should keep within."""
    given = os.environ.get("COLUMNS", "")
    if given.isdigit() and int(given):
        return int(given)
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or _USUAL_WIDTH
    return _USUAL_WIDTH


def is_terminal(stream: IO[str]) -> bool:
    return bool(os.environ.get("FORCE_COLOR")) or getattr(stream, "isatty", bool)()


def plain(*texts: str) -> list[Line]:
    """Return lines with no style."""
    return [[(text, "")] for text in texts]


def write(stream: IO[str], lines: Iterable[Line], *, may_style: bool = True) -> None:
    """Write lines, escaping what the stream cannot encode. Style only a terminal's."""
    encoding = getattr(stream, "encoding", None) or "utf-8"

    def encodable(text: str) -> str:
        return text.encode(encoding, "backslashreplace").decode(encoding)

    safe = [[(encodable(text), style) for text, style in line] for line in lines]
    is_styled = may_style and is_terminal(stream) and not os.environ.get("NO_COLOR")
    if is_styled and dependencies.try_import("rich.console", "rich.text"):
        from rich.console import Console
        from rich.text import Text

        console = Console(file=stream, force_jupyter=False, soft_wrap=True)
        for line in safe:
            console.print(Text.assemble(*line))
    else:
        stream.writelines("".join(text for text, _ in line) + "\n" for line in safe)
    stream.flush()


def size_in_words(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} GB"


def printable(line: str) -> str:
    """Escape control characters, with which the program's text could steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
