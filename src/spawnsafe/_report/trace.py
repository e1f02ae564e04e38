"""Writes the timeline in the Trace Event format, which Perfetto and Chrome open."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

from .._cpython import kinds
from .._replacing import replacing
from .tallies import Span, Tally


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
    piece = "batch" if tally.kind == kinds.LOADER else "task"
    tracks: dict[int, int] = {}
    for worker in (worker for team in tally.teams for worker in team.workers()):
        if worker.pid not in tracks:
            tracks[worker.pid] = track + len(tracks) + 1
            yield named("thread_name", tracks[worker.pid], f"worker, pid {worker.pid}")
        if worker.ready:
            yield lasting("start-up", tracks[worker.pid], (worker.started, worker.ready))
        yield from (lasting(piece, tracks[worker.pid], span) for span in worker.spans)
