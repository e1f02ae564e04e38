"""The hooks by which PyInstaller bundles spawnsafe. It finds them through an entry point."""

import os


def hook_folders() -> list[str]:
    """Return the folder of `hook-spawnsafe.py` and `rthooks.dat`."""
    return [os.path.dirname(__file__)]
