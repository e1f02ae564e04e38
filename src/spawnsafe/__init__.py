"""Run programs written for fork, unmodified, without fork. Importing this patches nothing.

PYTEST_DONT_REWRITE: pytest would warn that a plugin's package was imported before it started.
"""

import sys as _sys

from ._errors import NotCarriedError, NotCarriedWarning, WorkerLostError
from ._version import __version__ as __version__

__all__ = [
    "NotCarriedError",
    "NotCarriedWarning",
    "WorkerLostError",
    "exclude",
    "explain",
    "get_context",
    "install",
    "keep",
    "load",
    "register_adapter",
    "register_reader",
    "register_setup",
    "remade",
    "save",
    "uninstall",
]

# The command and every worker import this package, and need none of these: they load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api import (
        exclude,
        explain,
        get_context,
        keep,
        register_adapter,
        register_reader,
        register_setup,
        remade,
    )
    from ._install import install, uninstall
    from ._saving.files import load, save
else:

    def __getattr__(name):
        if name in ("load_ipython_extension", "unload_ipython_extension"):  # IPython asks for them.
            from ._notebook import extension

            return getattr(extension, name)
        if name in ("pickle", "testing"):
            return __import__(f"{__name__}.{name}", fromlist=["__name__"])
        if name in ("load", "save"):
            from ._saving import files

            return getattr(files, name)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import _api, _install

        function = globals()[name] = getattr(_api, name, None) or getattr(_install, name)
        return function

    def __dir__():
        return sorted({*globals(), *__all__})


del TYPE_CHECKING

if hasattr(_sys, "frozen"):  # The executable may have been started as a worker.
    from ._compat import frozen as _frozen

    _frozen.divert_after_import(_sys._getframe())
