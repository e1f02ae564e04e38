"""Begins, as an interpreter starts, the check or the report that the command has asked for."""

from __future__ import annotations

import os

from .._launch import bootstrap


def begin(task: str) -> None:
    """Do so here, and in the Python programs that this one starts."""
    if task.startswith(bootstrap.CHECK):
        from .._check import session

        session.begin(task.removeprefix(bootstrap.CHECK), from_start=True)
    else:
        from .._report.session import begin_for_command

        task = begin_for_command(task)
    bootstrap.task = task
    os.putenv(bootstrap.TASK_VARIABLE, task)
