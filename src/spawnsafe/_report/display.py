"""Prints the report."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator
from typing import IO

from .. import _console
from .._console import Line
from .._cpython import kinds
from .._explain.wording import printable, size_in_words
from . import verdict
from .figures import Figures
from .machine import Machine

_MOST_LISTED, _NARROW, _NAME_WIDTH = 4, 50, 15


def show(everything: list[Figures], heading: str, stream: IO[str], *, is_plain: bool) -> None:
    """In a file or a pipe, the verdict stays on one line."""
    width = _console.width_of(stream)
    lines = [*_wrapped(heading, "", "bold", width)]
    for one in everything:
        lines += [[], *_wrapped(one.label, f": {_extent(one)}", "bold cyan", width)]
        lines += (line for name, text in _rows(one) for line in _row(name, text, width))
    is_free = not _console.is_terminal(stream) and "COLUMNS" not in os.environ
    if everything:
        said = verdict.overall(everything, Machine.current())
        lines += [[], *_wrapped("Verdict:", f" {said}", "bold", 9999 if is_free else width)]
    else:
        lines += _wrapped(
            "", "No DataLoader or pool was used, so there is nothing to judge.", "", width
        )
    _console.write(stream, lines, may_style=not is_plain)


def _wrapped(start: str, rest: str, style: str, width: int) -> Iterator[Line]:
    styled = len(printable(start))
    for text in textwrap.wrap(printable(start + rest), width, break_on_hyphens=False):
        yield [(text[:styled], style), (text[styled:], "")]
        styled = max(0, styled - len(text) - 1)


def _row(name: str, text: str, width: int) -> Iterator[Line]:
    """On a narrow terminal, the text goes under its name."""
    indent, start = _NAME_WIDTH, f"  {name}"
    if width < _NARROW:
        yield [(start, "dim")]
        indent, start = 4, ""
    for part in textwrap.wrap(printable(text), max(1, width - indent), break_on_hyphens=False):
        yield [(start.ljust(indent), "dim"), (part, "")]
        start = ""


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _extent(one: Figures) -> str:
    is_loader = one.kind == kinds.LOADER
    parts = (
        _count(one.workers, "worker"),
        _count(one.rounds, "epoch" if is_loader else "pool"),
        _count(one.tasks, "batch", "batches") if is_loader else _count(one.tasks, "task"),
    )
    return f"{', '.join(parts)} in {one.elapsed:.2f} s"


def _rows(one: Figures) -> list[tuple[str, str]]:
    waiting = ("waiting", f"{one.waiting:.0%} of the loop")
    if not one.workers:
        return [("waiting", f"{waiting[1]}, which loads its own data")]
    each = f", {one.start_up / one.starts:.2f} s for each of {one.starts}" if one.starts > 1 else ""
    rows = [("start-up", f"{one.start_up:.2f} s{each}")]
    if one.manifest is None:
        rows.append(("sent", "no snapshot: the workers were forked, or stock spawn's"))
    else:
        rows.append(("sent", f"a snapshot of {size_in_words(one.manifest.size)}"))
        if one.manifest.heaviest:
            rows.append(("heaviest", f"{_listed(one.manifest.heaviest)}, by their size in memory"))
        rows.append(("left behind", _listed(one.manifest.left_behind) or "nothing"))
    rows.append(("memory", _memory(one.memory)))
    rows.append(("busy", f"{one.busy:.0%} of the time, {one.work:.2f} s in all"))
    return [*rows, (waiting[0], f"{waiting[1]}, once the workers were up")]


def _listed(parts: list[tuple[str, int]]) -> str:
    named = [f"{path} ({size_in_words(size)})" if size else path for path, size in parts]
    more = f", and {len(named) - _MOST_LISTED} more" if len(named) > _MOST_LISTED else ""
    return ", ".join(named[:_MOST_LISTED]) + more


def _memory(memory: tuple[int, int | None] | None) -> str:
    if memory is None:
        return "not measured: the workers ended too soon"
    private, shared = memory
    if shared is None:
        return f"{size_in_words(private)} resident in each worker"
    return f"{size_in_words(private)} private and {size_in_words(shared)} shared, in each worker"
