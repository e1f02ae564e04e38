"""Keeps a bundle that is started as a worker, or as the resource tracker, from running its script.

PyInstaller runs this hook in `__main__`, hence the `del`.
"""

from spawnsafe._compat.frozen import divert_at_script

divert_at_script()
del divert_at_script
