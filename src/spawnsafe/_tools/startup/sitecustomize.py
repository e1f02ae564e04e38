"""Installs spawnsafe as the interpreter starts. `spawnsafe run` puts this folder on PYTHONPATH."""

import os
import sys


def _remove_traces() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if os.path.normcase(entry) != os.path.normcase(here)]
    _, separator, original = os.environ.pop("PYTHONPATH").partition(os.pathsep)
    if separator:
        os.environ["PYTHONPATH"] = original


def _run_the_hidden_one() -> None:
    """Import the sitecustomize that this one is standing in front of, if there is one."""
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _install(method: str) -> None:
    root = __file__
    for _ in ("startup", "_tools", "spawnsafe", "its parent"):
        root = os.path.dirname(root)
    sys.path.append(root)
    try:
        from spawnsafe._install import install_at_startup

        sys.path.pop()
        install_at_startup(method or None)
    except BaseException:  # site would go on, and run the program without us.
        sys.excepthook(*sys.exc_info())
        os._exit(1)


if "SPAWNSAFE_START_METHOD" in os.environ:
    _method = os.environ.pop("SPAWNSAFE_START_METHOD")
    _remove_traces()
    try:
        _run_the_hidden_one()
    finally:
        _install(_method)
