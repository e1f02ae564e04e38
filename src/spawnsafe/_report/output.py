"""Prints the report."""

from __future__ import annotations

import json
import os
import textwrap
from collections.abc import Iterator
from typing import IO, Any

from .._compat import pools
from .._diagnose import console
from .._diagnose.console import Line, printable, size_in_words
from .._saving.atomic_file import replacing
from . import verdicts
from .machine import Machine
from .measuring import Span, Tally
from .verdicts import Figures

# SECTION: Writes the timeline in the Trace Event format, which Perfetto and Chrome open.


def write(path: str, tallies: list[Tally], origin: int) -> None:
    """Each tally is shown as a process: one track for the program, and one for each worker."""
    events = [event for pair in enumerate(tallies, 1) for event in _events(*pair, origin)]
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())


def _events(number: int, tally: Tally, origin: int) -> Iterator[dict[str, Any]]:
    def named(what: str, track: int, name: str) -> dict[str, Any]:
        return {"ph": "M", "name": what, "pid": number, "tid": track, "args": {"name": name}}

    def lasting(name: str, track: int, span: Span) -> dict[str, Any]:
        start, length = (span[0] - origin) / 1000, max(0, span[1] - span[0]) / 1000
        return {"ph": "X", "name": name, "pid": number, "tid": track, "ts": start, "dur": length}

    track = number << 20
    yield named("process_name", track, tally.label)
    yield named("thread_name", track, f"program, pid {os.getpid()}")
    yield from (lasting("wait" if tally.size else "load", track, span) for span in tally.waits)
    piece = "batch" if tally.kind == pools.LOADER else "task"
    tracks: dict[int, int] = {}
    for worker in (worker for team in tally.teams for worker in team.workers()):
        if worker.pid not in tracks:
            tracks[worker.pid] = track + len(tracks) + 1
            yield named("thread_name", tracks[worker.pid], f"worker, pid {worker.pid}")
        if worker.ready:
            yield lasting("start-up", tracks[worker.pid], (worker.started, worker.ready))
        yield from (lasting(piece, tracks[worker.pid], span) for span in worker.spans)


_MOST_LISTED, _NARROW, _NAME_WIDTH = 4, 50, 15


def show(everything: list[Figures], heading: str, stream: IO[str], *, is_plain: bool) -> None:
    """In a file or a pipe, the verdict stays on one line."""
    width = console.width_of(stream)
    lines = [*_wrapped(heading, "", "bold", width)]
    for one in everything:
        lines += [[], *_wrapped(one.label, f": {_extent(one)}", "bold cyan", width)]
        lines += (line for name, text in _rows(one) for line in _row(name, text, width))
    is_free = not console.is_terminal(stream) and "COLUMNS" not in os.environ
    if everything:
        said = verdicts.overall(everything, Machine.current())
        lines += [[], *_wrapped("Verdict:", f" {said}", "bold", 9999 if is_free else width)]
    else:
        lines += _wrapped(
            "", "No DataLoader or pool was used, so there is nothing to judge.", "", width
        )
    console.write(stream, lines, may_style=not is_plain)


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
    is_loader = one.kind == pools.LOADER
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
