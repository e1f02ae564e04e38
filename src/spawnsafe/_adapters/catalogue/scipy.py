"""SciPy: what the special functions do about errors."""

from __future__ import annotations

import sys

from ..registry import register


def _restore_scipy(actions: dict[str, str]) -> None:
    sys.modules["scipy.special"].seterr(**actions)


register("scipy.special", lambda: sys.modules["scipy.special"].geterr(), _restore_scipy)
