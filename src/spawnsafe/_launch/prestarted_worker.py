"""A worker that was started ahead of need: it imports libraries, and waits for its first job.

`prestarting` is the parent's side.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from .start_messages import ImportsAhead
from .worker import Worker, exit_now, ignoring_ctrl_c, import_ahead

if TYPE_CHECKING:
    from .reusable_worker import JobChannel


class PrestartedWorker:
    """What stock `spawn_main` unpickles in place of a `Process`."""

    def __init__(self, jobs: JobChannel, ahead: ImportsAhead, is_reusable: bool) -> None:
        self._jobs = jobs
        self._ahead = ahead
        self._is_reusable = is_reusable

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        try:
            if self._is_reusable:
                from .reusable_worker import ReusableWorker

                ReusableWorker(self._jobs, self._ahead)._bootstrap(parent_sentinel)
            import_ahead(self._ahead)
            with ignoring_ctrl_c():
                message, handles, parent_sentinel = self._jobs.next_start_message(parent_sentinel)
            Worker(message, handles, self._jobs.close())._bootstrap(parent_sentinel)
        finally:
            exit_now(1)
