"""Prints the report and writes the trace, for each *site*: a line that makes a pool or loader."""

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
from .measuring import Memory, SiteStats, Span
from .verdicts import Figures

_MAX_LISTED = 4  # Parts of a snapshot in one row.
_NAME_WIDTH = 15  # Columns for a row's name, such as "start-up".
_NARROW = 50  # In a terminal with fewer columns than this, a row's name gets a line of its own.


def write_trace(path: str, sites: list[SiteStats], origin: int) -> None:
    """Write a timeline from `origin` on, in the Trace Event format of Perfetto and Chrome."""
    events = [event for pair in enumerate(sites, 1) for event in _trace_events(*pair, origin)]
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())


def _trace_events(number: int, site: SiteStats, origin: int) -> Iterator[dict[str, Any]]:
    """Show a site as a process, with a thread (a track) for the program and for each worker."""

    def label(what: str, track: int, name: str) -> dict[str, Any]:
        return {"ph": "M", "name": what, "pid": number, "tid": track, "args": {"name": name}}

    def bar(name: str, track: int, span: Span) -> dict[str, Any]:
        start, length = (span[0] - origin) / 1000, max(0, span[1] - span[0]) / 1000  # Microseconds.
        return {"ph": "X", "name": name, "pid": number, "tid": track, "ts": start, "dur": length}

    track = number << 20  # No two sites share a track's id.
    yield label("process_name", track, site.label)
    yield label("thread_name", track, f"program, pid {os.getpid()}")
    yield from (bar("wait" if site.size else "load", track, span) for span in site.waits)
    task = "batch" if site.kind == pools.LOADER else "task"
    tracks: dict[int, int] = {}  # By pid, since a reusable worker serves several epochs.
    for worker in (worker for pool in site.pools for worker in pool.workers()):
        if worker.pid not in tracks:
            tracks[worker.pid] = track + len(tracks) + 1
            yield label("thread_name", tracks[worker.pid], f"worker, pid {worker.pid}")
        if worker.ready:
            yield bar("start-up", tracks[worker.pid], (worker.started, worker.ready))
        for span, name in zip(worker.spans, worker.names, strict=True):
            yield {**bar(name or task, tracks[worker.pid], span), "cat": task}


def print_report(sites: list[SiteStats], heading: str, stream: IO[str], *, is_plain: bool) -> None:
    """Print each site's figures, then the verdict, which in a file or a pipe stays on one line."""
    figures, width = list(map(verdicts.figures_of, sites)), console.width_of(stream)
    lines = [*_wrap(heading, "", "bold", width)]
    for site in figures:
        lines += [[], *_wrap(site.label, f": {_totals(site)}", "bold cyan", width)]
        lines += (line for name, text in _rows(site) for line in _wrap_row(name, text, width))
    if figures:
        is_unlimited = not console.is_terminal(stream) and "COLUMNS" not in os.environ
        verdict = verdicts.overall(figures, verdicts.Machine.current())
        lines += [[], *_wrap("Verdict:", f" {verdict}", "bold", 9999 if is_unlimited else width)]
    else:
        verdict = "No DataLoader or pool was used, so there is nothing to judge."
        lines += _wrap("", verdict, "", width)
    console.write(stream, lines, may_style=not is_plain)


def _wrap(start: str, rest: str, style: str, width: int) -> Iterator[Line]:
    """Break `start + rest` into lines, with `style` on `start` only."""
    styled = len(printable(start))
    for text in textwrap.wrap(printable(start + rest), width, break_on_hyphens=False):
        yield [(text[:styled], style), (text[styled:], "")]
        styled = max(0, styled - len(text) - 1)


def _wrap_row(name: str, text: str, width: int) -> Iterator[Line]:
    indent, start = _NAME_WIDTH, f"  {name}"
    if width < _NARROW:
        yield [(start, "dim")]
        indent, start = 4, ""
    for part in textwrap.wrap(printable(text), max(1, width - indent), break_on_hyphens=False):
        yield [(start.ljust(indent), "dim"), (part, "")]
        start = ""


def _count(number: int, noun: str, ending: str = "s") -> str:
    return f"{number:,} {noun}{'' if number == 1 else ending}"


def _totals(site: Figures) -> str:
    is_loader = site.kind == pools.LOADER
    rounds = _count(site.rounds, "epoch" if is_loader else "pool")
    tasks = _count(site.tasks, "batch", "es") if is_loader else _count(site.tasks, "task")
    return f"{_count(site.workers, 'worker')}, {rounds}, {tasks} in {site.elapsed:.2f} s"


def _rows(site: Figures) -> list[tuple[str, str]]:
    if not site.workers:
        return [("waiting", f"{site.waiting:.0%} of the loop, which loads its own data")]
    seconds, starts = site.start_up, site.starts
    text, later = f"{seconds:.2f} s", (seconds - site.first_start_up) / max(starts - 1, 1)
    if starts > 1:
        text += f": {site.first_start_up:.2f} s for the first,"
        text += f" then {later:.2f} s each for {starts - 1} more"
    rows = [("start-up", text)]
    counts = zip(site.origins, ("new", "started ahead", "used again"), strict=True)
    rows.append(("processes", ", ".join(f"{n:,} {word}" for n, word in counts if n) or "none"))
    if site.manifest is None:
        rows.append(("sent", "no snapshot: the workers were forked, or stock spawn's"))
    else:
        rows.append(("sent", f"a snapshot of {size_in_words(site.manifest.size)}"))
        if heaviest := _list_parts(site.manifest.heaviest):
            rows.append(("heaviest", f"{heaviest}, by their size in memory"))
        rows.append(("left behind", _list_parts(site.manifest.left_behind) or "nothing"))
    if site.moved and site.tasks:
        rows.append(("tasks", f"{size_in_words(site.moved / site.tasks)} each, with the result"))
    rows.append(("memory", _describe_memory(site.memory)))
    rows.append(("busy", f"{site.busy:.0%} of the time, {site.work:.2f} s in all"))
    return [*rows, ("waiting", f"{site.waiting:.0%} of the loop, once the workers were up")]


def _list_parts(parts: list[tuple[str, int]]) -> str:
    named = [f"{path} ({size_in_words(size)})" if size else path for path, size in parts]
    more = f", and {len(named) - _MAX_LISTED} more" if len(named) > _MAX_LISTED else ""
    return ", ".join(named[:_MAX_LISTED]) + more


def _describe_memory(memory: Memory | None) -> str:
    if memory is None:
        return "not measured: the workers ended too soon"
    private, shared = memory
    if shared is None:
        return f"{size_in_words(private)} resident in each worker"
    return f"{size_in_words(private)} private and {size_in_words(shared)} shared, in each worker"
