"""What an enabled environment runs as each interpreter starts, so it imports next to nothing.

Users' environments hold a file that calls `arm`, so its name and arguments never change.
"""

from ._compat import lazy_install


def arm(start_method: "str | None") -> None:
    """Install spawnsafe if, and when, this program imports multiprocessing."""

    def install() -> None:
        if not lazy_install.is_disabled():
            from ._install import install_during_import

            install_during_import(start_method)

    is_program = lazy_install.is_main_interpreter() and not lazy_install.is_helper_process()
    if is_program and not lazy_install.is_disabled():
        # coverage must be told to leave out our files before it begins to measure.
        lazy_install.wait_for(("multiprocessing", "multiprocess", "coverage"), install)
