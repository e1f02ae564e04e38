"""coverage: a measurement that is set up to go on in forked children, and in no others."""

from __future__ import annotations

import sys

from .registry import register


def _capture() -> list[str]:
    running = sys.modules["coverage"].Coverage.current()
    if running is None or "multiprocessing" in (running.config.concurrency or ()):
        return []
    follows_forks = {"_exit", "fork"}.intersection(getattr(running.config, "patch", ()))
    return [running.config.serialize()] if follows_forks else []


def _restore(configurations: list[str]) -> None:
    import coverage

    if coverage.Coverage.current() is None:
        measurement = coverage.Coverage(config_file=f":data:{configurations[0]}", auto_data=True)
        measurement.set_option("run:disable_warnings", ["already-imported", "no-data-collected"])
        measurement.start()


# Under "sys", since nothing else would make the worker import it.
register("sys", _capture, _restore, lambda: lambda: None)
