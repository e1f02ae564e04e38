"""Prints the report."""

from __future__ import annotations

from typing import IO

from rich.console import Console
from rich.text import Text

from .._console import console_on
from .._cpython import kinds
from .._explain.report import printable, size_in_words
from . import verdict
from .figures import Figures
from .machine import Machine

_MOST_LISTED, _NARROW, _NAME_WIDTH = 4, 50, 15


def show(everything: list[Figures], heading: str, stream: IO[str], *, is_plain: bool) -> None:
    console = console_on(stream, is_plain=is_plain)
    console.print(Text(printable(heading), "bold"))
    if not everything:
        console.print("No DataLoader or pool was used, so there is nothing to judge.")
        return
    for one in everything:
        console.print()
        console.print(Text.assemble((printable(one.label), "bold cyan"), f": {_extent(one)}"))
        for name, text in _rows(one):
            _print_row(console, name, printable(text))
    console.print()
    said = printable(verdict.overall(everything, Machine.current()))
    console.print(Text.assemble(("Verdict: ", "bold"), said), soft_wrap=not console.is_terminal)


def _print_row(console: Console, name: str, text: str) -> None:
    """On a narrow terminal, the text goes under its name."""
    indent = 4 if console.width < _NARROW else _NAME_WIDTH
    start = f"  {name}".ljust(indent)
    if console.width < _NARROW:
        console.print(Text(start, "dim"))
        start = ""
    for line in Text(text).wrap(console, max(1, console.width - indent), overflow="fold"):
        line.rstrip()
        console.print(Text.assemble((start.ljust(indent), "dim"), line))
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
