"""Installs spawnsafe as the interpreter starts. `spawnsafe run` puts this folder on PYTHONPATH.

Every Python that the program starts imports this file, even Python 2. So it has no newer syntax,
and thus no function, which would need annotations. The variables are those of
`_launch/bootstrap.py`, which such a Python could not import.
"""

import os
import sys

_here = os.path.normcase(os.path.dirname(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.normcase(entry) != _here]

# Another Python leaves the variables, for the programs that it starts. So does a subinterpreter.
_method = _seed = _task = None
if (
    sys.hexversion >= 0x030A0000
    and sys.implementation.name == "cpython"
    and getattr(sys.modules["_thread"], "_is_main_interpreter", lambda: True)()
):
    _method = os.environ.pop("SPAWNSAFE_START_METHOD", None)
    _seed = os.environ.pop("SPAWNSAFE_CHOSE_SEED", None)
    _task = os.environ.pop("SPAWNSAFE_TASK", None)
    _entries = os.environ.pop("PYTHONPATH", _here).split(os.pathsep)
    _others = [entry for entry in _entries if os.path.normcase(entry) != _here]
    if _others:
        os.environ["PYTHONPATH"] = os.pathsep.join(_others)

# Import the `sitecustomize` that Python would have found without this folder, if there is one.
_this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as _error:
    if getattr(_error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this)
    if _method is not None:
        try:
            _root = __file__
            for _ in ("startup", "_cli", "spawnsafe", "its parent"):
                _root = os.path.dirname(_root)
            sys.path.insert(
                0, _root
            )  # This Python's environment may have another release, or none.
            __import__("spawnsafe")
            del sys.path[0]
            from spawnsafe._cli.tasks import install_and_begin

            install_and_begin(_method, _seed, _task)
        except BaseException:  # `site` would go on, and run the program without us.
            sys.excepthook(*sys.exc_info())
            os._exit(1)
