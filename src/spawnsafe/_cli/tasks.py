"""Runs in the program, from `sitecustomize`: installs, and begins each *task*, such as `check`."""

from __future__ import annotations

import os

from .._compat import lazy_install


def install_and_begin(method: str, seed: str | None, tasks: str | None) -> None:
    """Install, begin the task on each line of `tasks`, and pass those on to child programs."""
    if lazy_install.is_disabled() or lazy_install.is_helper_process():
        return
    from .._install import install_at_startup
    from .._launch import bootstrap

    install_at_startup(None if method == bootstrap.BEST else method, seed)
    if tasks:
        bootstrap.task.value = "\n".join(map(_begin, tasks.split("\n")))
        os.putenv(bootstrap.TASK_VARIABLE, bootstrap.task.value)


def _begin(task: str) -> str:
    """Begin one task, importing only what it needs. Return the line to pass on in its place."""
    from .._launch import bootstrap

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
