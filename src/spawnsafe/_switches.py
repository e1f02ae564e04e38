"""What decides whether spawnsafe comes on in a process at all."""

import os
import sys

DISABLE = "SPAWNSAFE_DISABLE"
# The code stands just before its arguments.
_CODE = "".join(sys.orig_argv[-len(sys.argv) :][:1]) if sys.argv[:1] == ["-c"] else ""


def is_disabled() -> bool:
    """Whether the user has turned everything off."""
    return os.environ.get(DISABLE, "") not in ("", "0")


def given_code() -> str:
    """Return what followed python's `-c`, if anything."""
    return _CODE


def is_helper_process() -> bool:
    """Whether multiprocessing has started this interpreter, whose parent then says what to do."""
    entries = ("spawn import spawn_main", "resource_tracker import main", "forkserver import main")
    return any(f"from multiprocess{end}.{at}" in _CODE for end in ("ing", "") for at in entries)
