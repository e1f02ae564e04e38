"""Runs in the program, from `sitecustomize`: begins each *task*, a tool such as `check`."""

from __future__ import annotations

import os

from .._launch import bootstrap


def begin(tasks: str) -> None:
    """Begin the task on each line of `tasks`, and pass them on to child programs."""
    bootstrap.task.value = "\n".join(map(_begin, tasks.split("\n")))
    os.putenv(bootstrap.TASK_VARIABLE, bootstrap.task.value)


def _begin(task: str) -> str:
    """Begin one task, importing only what it needs. Return the line to pass on in its place."""
    if task.startswith(bootstrap.CHECK):
        from .._check import session

        session.begin(task.removeprefix(bootstrap.CHECK), from_start=True)
    elif task.startswith(bootstrap.VERIFY):
        from .._verify.session import begin_verifying

        begin_verifying(task.removeprefix(bootstrap.VERIFY))
    elif task == bootstrap.VERBOSE:
        from .._report import verbose

        verbose.begin()
    else:
        from .._report.session import begin_for_command

        return begin_for_command(task)
    return task
