"""Finds a start that a worker's own import of the program would reach again."""

from __future__ import annotations

import sys
import threading

from . import imports, scope, syntax
from .findings import Code, Finding, Rewrite


def missing() -> Finding | None:
    """Return the finding for a start that is happening now, if it has no guard."""
    main_thread = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = [frame for frame in scope.callers(main_thread) if scope.is_own(frame.f_globals)]
    for frame in frames:
        source = syntax.file(frame.f_code.co_filename)
        if frame.f_lineno in source.guarded or not source.lines:
            return None
        if frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] == "__main__":
            break
    else:
        return None
    if not imports.main_runs_again():
        return None
    top = next(one for one in frames if one.f_code.co_name == "<module>")
    text = syntax.file(top.f_code.co_filename).lines[top.f_lineno - 1].strip()
    finding = Finding(
        Code.NO_GUARD.value,
        scope.site_of(top),
        str(top.f_globals["__name__"]),
        "This line starts workers, and has no main guard. Under spawn each worker imports the"
        " program, gets here, and fails to start workers of its own.",
        Rewrite(
            "Leave only imports and definitions at the top level, and put the rest under a guard.",
            None,
            f'if __name__ == "__main__":\n    ...\n    {text}',
        ),
        subject="guard",
    )
    return finding.with_site("started", scope.site_of(frames[0]))
