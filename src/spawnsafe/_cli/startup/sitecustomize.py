"""Installs spawnsafe as the interpreter starts. `spawnsafe run` puts this folder on PYTHONPATH.

Every Python 3 that the program starts imports this file, however old, so it uses no newer syntax.
The variables are those of `_launch/bootstrap.py`, which such a Python could not import.
"""

import os
import sys


def _remove_from_path() -> None:
    here = os.path.normcase(os.path.dirname(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.normcase(entry) != here]
    if _IS_SUPPORTED:  # Another Python leaves the variables, for the programs that it starts.
        entries = os.environ.pop("PYTHONPATH", here).split(os.pathsep)
        others = [entry for entry in entries if os.path.normcase(entry) != here]
        if others:
            os.environ["PYTHONPATH"] = os.pathsep.join(others)


def _import_shadowed() -> None:
    """Import the `sitecustomize` that Python would have found without this folder, if any."""
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _install(method: str, seed: "str | None", task: "str | None") -> None:
    root = __file__
    for _ in ("startup", "_cli", "spawnsafe", "its parent"):
        root = os.path.dirname(root)
    try:
        sys.path.insert(0, root)  # This Python's environment may have another release, or none.
        __import__("spawnsafe")
        del sys.path[0]
        from spawnsafe._compat import lazy_install

        if not lazy_install.is_disabled() and not lazy_install.is_helper_process():
            from spawnsafe._install import install_at_startup

            install_at_startup(None if method == "best" else method, seed)
            if task:
                from spawnsafe._cli.tasks import begin

                begin(task)
    except BaseException:  # `site` would go on, and run the program without us.
        sys.excepthook(*sys.exc_info())
        os._exit(1)


_IS_SUPPORTED = sys.hexversion >= 0x030A0000 and sys.implementation.name == "cpython"
_method = os.environ.pop("SPAWNSAFE_START_METHOD", None) if _IS_SUPPORTED else None
_seed = os.environ.pop("SPAWNSAFE_CHOSE_SEED", None) if _IS_SUPPORTED else None
_task = os.environ.pop("SPAWNSAFE_TASK", None) if _IS_SUPPORTED else None
_remove_from_path()
try:
    _import_shadowed()
finally:
    if _method is not None:
        _install(_method, _seed, _task)
