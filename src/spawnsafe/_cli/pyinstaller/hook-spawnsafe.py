"""Bundles all of spawnsafe, and a list of the libraries, since a bundle has no site-packages."""

import os
import sys
from importlib import metadata

from PyInstaller.config import CONF
from PyInstaller.utils.hooks import collect_submodules

from spawnsafe._adapters import packages
from spawnsafe._compat.frozen import LIBRARY_LIST

_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_LIBRARY_LIST = os.path.join(CONF["workpath"], LIBRARY_LIST)


def _our_modules() -> list[str]:
    """List our modules, since PyInstaller cannot see imports by name, such as the adapters'.

    `collect_submodules` imports packages to list them, whereas walking the folder runs no code.
    """
    modules: list[str] = []
    for folder, _, files in os.walk(_FOLDER):
        parts = os.path.relpath(folder, os.path.dirname(_FOLDER)).split(os.sep)
        names = (file[:-3] for file in files if file.endswith(".py") and file[:2] != "__")
        modules += (".".join([*parts, name]) for name in names if "_cli" not in parts)
    return modules


with open(_LIBRARY_LIST, "w", encoding="utf-8") as file:
    file.write("\n".join(sorted(metadata.packages_distributions())))

datas = [(_LIBRARY_LIST, ".")]
hiddenimports = [*_our_modules(), *collect_submodules("multiprocessing"), "pickletools"]
# Our own imports must not pull into the bundle a library that the program does not use.
excludedimports = sorted(packages() - sys.stdlib_module_names | {"psutil", "rich", "tomli"})
