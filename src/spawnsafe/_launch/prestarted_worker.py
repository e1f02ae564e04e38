"""A worker that was started ahead of need: it imports libraries, and waits for its first job.

`prestarting` is the parent's side.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from .._inspect.ownership import package_of
from .start_messages import ImportsAhead
from .worker import Worker, exit_now, ignoring_ctrl_c, import_ahead, import_common_modules

if TYPE_CHECKING:
    from .reusable_worker import JobChannel


class PrestartedWorker:
    """What stock `spawn_main` unpickles in place of a `Process`."""

    def __init__(
        self, jobs: JobChannel, ahead: ImportsAhead, is_reusable: bool, is_bare: bool
    ) -> None:
        self._jobs = jobs
        self._ahead = ahead
        self._is_reusable, self._is_bare = is_reusable, is_bare

    def _bootstrap(self, parent_sentinel: int) -> NoReturn:
        try:
            if self._is_reusable:
                from .reusable_worker import ReusableWorker

                ReusableWorker(self._jobs, self._ahead)._bootstrap(parent_sentinel)
            if not self._is_bare:
                import_common_modules()
            # With only the standard library, most of the adapters' code would never be used.
            has_libraries = any(package_of(each.name) for each in self._ahead.imports)
            import_ahead(self._ahead, with_adapters=has_libraries)
            from .._adapters import stdlib_settings  # noqa: F401
            from .._supervision import attach  # noqa: F401

            with ignoring_ctrl_c():
                message, handles, parent_sentinel = self._jobs.next_start_message(parent_sentinel)
            Worker(message, handles, self._jobs.close())._bootstrap(parent_sentinel)
        finally:
            exit_now(1)
