"""Imports the tools' dependencies in a Python that may lack them, as it may lack spawnsafe."""

from __future__ import annotations

import os
import sys

# The folder that holds this package. Unless the install is editable, it has the dependencies too.
PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def try_import(*names: str) -> bool:
    """Import some modules, from beside spawnsafe if need be, and say whether that has worked.

    rich is pure Python, and psutil's wheels serve every CPython that has a GIL.
    """
    sys.path.append(PACKAGE_ROOT)
    try:
        for name in names:
            __import__(name)
    except ImportError:
        return False
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(PACKAGE_ROOT)]
    return True
