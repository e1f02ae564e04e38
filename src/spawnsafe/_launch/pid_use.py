"""Notices whether code asks for this worker's pid. Under fork, each epoch's would be another."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType

from .._libraries import importing
from .._libraries.packages import is_process_local, package_of


class PidUse:
    """Stands in for `os.getpid` from now on."""

    def __init__(self) -> None:
        self.user: str | None = None  # The module that has asked.
        stock = os.getpid

        @functools.wraps(stock)
        def getpid() -> int:
            if self.user is None and not importing.is_importing():
                self._note(sys._getframe(1))
            return stock()

        os.getpid = sys.modules[os.name].getpid = getpid  # type: ignore[attr-defined]

    def _note(self, caller: FrameType) -> None:
        if caller.f_code.co_name == "ident" and caller.f_back is not None:  # `Process.pid`.
            caller = caller.f_back
        module = str(caller.f_globals.get("__name__"))
        # The standard library and torch only check that a pid is their own, or print it.
        if package_of(module) not in ("", "torch", "multiprocess") and not is_process_local(module):
            self.user = module
