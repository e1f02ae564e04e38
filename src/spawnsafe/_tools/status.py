"""`spawnsafe status`: what is on, and the versions that a bug report needs."""

from __future__ import annotations

import os
import platform
import sys
from importlib import metadata

from .. import _switches
from .._launch import bootstrap
from . import environment

_PACKAGES = (
    *("torch", "numpy", "pandas", "lightning", "pytorch-lightning", "transformers", "datasets"),
    *("multiprocess", "ipython", "ipykernel", "debugpy", "coverage", "pytest"),
)
_VARIABLES = (_switches.DISABLE, "SPAWNSAFE_REUSE", "PYTHONHASHSEED")


def status() -> str:
    """Return the report. It imports none of the packages, since one may be what is broken."""
    setting = environment.setting()
    versions = {name: _version(name) for name in _PACKAGES}
    rows = {
        "spawnsafe": f"{_version('spawnsafe') or 'not installed'}, in {bootstrap.PACKAGE_ROOT}",
        "enabled": "no" if setting is None else f"yes, by {setting[0]}",
        "run": "no" if bootstrap.heritage is None else "yes, this is beneath `spawnsafe run`",
        "workers": _workers((bootstrap.heritage or (setting and setting[1],))[0]),
        "python": f"{platform.python_implementation()} {platform.python_version()},"
        f" {sys.executable}",
        "platform": f"{platform.platform()}, {os.cpu_count()} CPUs",
        "variables": ", ".join(f"{k}={os.environ[k]}" for k in _VARIABLES if k in os.environ),
        "packages": ", ".join(f"{name} {found}" for name, found in versions.items() if found),
    }
    return "\n".join(f"{label + ':':<11}{text or 'none'}" for label, text in rows.items())


def _workers(method: str | None) -> str:
    if _switches.is_disabled():
        return f"stock Python's, since {_switches.DISABLE} turns everything off"
    if method is None and bootstrap.FORK_IS_SAFE and sys.version_info < (3, 14):
        return "real fork, where spawnsafe is on"
    return f"from a snapshot, by {method or bootstrap.default_method()}, where spawnsafe is on"


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
