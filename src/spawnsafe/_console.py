"""A terminal, or a pipe, on which all that is printed stays text."""

from __future__ import annotations

import os
from typing import IO, Any

from rich.console import Console


class _Lenient:
    """Escapes what a stream cannot encode."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self.encoding = getattr(stream, "encoding", None) or "utf-8"

    def write(self, text: str) -> int:
        return self._stream.write(
            text.encode(self.encoding, "backslashreplace").decode(self.encoding)
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def console_on(stream: IO[str], *, is_plain: bool = False) -> Console:
    """Return one that reads no markup. With NO_COLOR, it writes no escape sequence at all."""
    file: Any = _Lenient(stream)
    return Console(
        file=file,
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,
        force_terminal=False if is_plain else None,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
    )
