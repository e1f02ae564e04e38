"""Begins, as an interpreter starts, what else the command has asked for."""

from __future__ import annotations

import os

from .._launch import bootstrap


def begin(tasks: str) -> None:
    """Do so here, and in the Python programs that this one starts."""
    bootstrap.task.value = "\n".join(map(_begin, tasks.split("\n")))
    os.putenv(bootstrap.TASK_VARIABLE, bootstrap.task.value)


def _begin(task: str) -> str:
    """Return the task for the programs beneath this one."""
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
