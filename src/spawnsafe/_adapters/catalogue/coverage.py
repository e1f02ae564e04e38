"""coverage: a measurement that is configured to follow forks, but not spawned workers."""

from __future__ import annotations

import sys

from ..registry import is_imported, nothing_to_undo, register


def _capture_coverage() -> list[str]:
    running = sys.modules["coverage"].Coverage.current() if is_imported("coverage") else None
    if running is None or "multiprocessing" in (running.config.concurrency or ()):
        return []
    follows_forks = {"_exit", "fork"}.intersection(getattr(running.config, "patch", ()))
    return [running.config.serialize()] if follows_forks else []


def _restore_coverage(configurations: list[str]) -> None:
    import coverage

    if coverage.Coverage.current() is None:
        measurement = coverage.Coverage(config_file=f":data:{configurations[0]}", auto_data=True)
        measurement.set_option("run:disable_warnings", ["already-imported", "no-data-collected"])
        measurement.start()


# "sys" means always: nothing else would make the worker import coverage.
register("sys", _capture_coverage, _restore_coverage, make_undo=nothing_to_undo)
