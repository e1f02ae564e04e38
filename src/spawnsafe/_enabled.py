"""What an enabled environment runs as each interpreter starts.

Users' environments hold a file that calls `arm`, so its name and arguments never change.
"""

from . import _switches
from ._cpython import dormant


def arm(start_method: "str | None") -> None:
    """Install spawnsafe if, and when, this program imports multiprocessing."""

    def install() -> None:
        if not _switches.is_disabled():
            from ._install import install_during_import

            install_during_import(start_method)

    if not _switches.is_disabled() and not _switches.is_helper_process():
        dormant.wait_for(("multiprocessing", "multiprocess"), install)
