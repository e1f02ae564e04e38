"""`spawnsafe status`: what is on, and the versions that a bug report needs."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import site
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from .._compat import lazy_install
from .._launch import bootstrap
from .._saving.atomic_file import replacing

# SECTION: `spawnsafe enable` and `disable`: one file in site-packages, which Python runs as it starts.


# Python reads these files in order, and an editable install's must have put us on the path.
_NAME = "zz_spawnsafe_enabled.pth"
_TEXT = "# Written by `spawnsafe enable`. `spawnsafe disable` removes it, and so may you.\n{}\n"
_CODE = "try:\n from spawnsafe._enabled import arm\nexcept ImportError:\n pass\nelse:\n arm({!r})"
_PROBE = "import multiprocessing, sys; sys.exit('spawnsafe._install' not in sys.modules)"


class Failure(Exception):
    """A command could not do its work, and has changed nothing."""


def _candidates() -> list[Path]:
    """Return where the file may be: first in the environment, then in the user's own packages."""
    folders = [sysconfig.get_path("purelib")]
    if site.ENABLE_USER_SITE and sys.prefix == sys.base_prefix:
        folders.append(site.getusersitepackages())
    return [Path(folder, _NAME) for folder in folders]


def current_setting() -> tuple[Path, str | None] | None:
    """Return the file that enables this interpreter, and its start method."""
    for path in _candidates():  # The user's is read first, so the other has the last word.
        with contextlib.suppress(OSError):
            found = re.search(r"arm\('(\w+)'\)", path.read_text("ascii", "replace"))
            return path, found and found[1]
    return None


def enable(method: str | None) -> str:
    """Write the file, and return what to tell the user."""
    path, *users = _candidates()
    if users and not path.exists() and users[0].parent == Path(bootstrap.PACKAGE_ROOT):
        path = users[0]
    text = _TEXT.format(f"import sys; exec({_CODE.format(method)!r}, {{}})")
    try:
        before = path.read_bytes() if path.exists() else None
        _write(path, text.encode("ascii"))
        if not _takes_effect():
            if before is None:
                path.unlink()
            else:
                _write(path, before)
            raise Failure(
                f"a new {sys.executable} did not pick spawnsafe up. Install spawnsafe in this"
                " environment itself, or use `spawnsafe run`."
            )
    except OSError as error:
        raise Failure(
            f"cannot write {path}: {error.strerror}. Use a virtual environment, or `spawnsafe run`."
        ) from None
    return f"Enabled for every program that {sys.executable} runs. `spawnsafe disable` undoes it."


def _write(path: Path, contents: bytes) -> None:
    with replacing(path) as file:
        file.write(contents)


def _takes_effect() -> bool:
    environment = {**os.environ, lazy_install.DISABLE: "0"}
    command, folder = [sys.executable, "-c", _PROBE], sysconfig.get_path("stdlib")
    return not subprocess.run(command, env=environment, cwd=folder, capture_output=True).returncode


def disable() -> str:
    """Remove the file, and return what to tell the user."""
    present = [path for path in _candidates() if path.exists()]
    for path in present:
        try:
            path.unlink()
        except OSError as error:
            raise Failure(f"cannot remove {path}: {error.strerror}.") from None
    return f"{'Disabled' if present else 'It was not enabled'} for {sys.executable}."


_PACKAGES = (
    *("torch", "numpy", "pandas", "lightning", "pytorch-lightning", "transformers", "datasets"),
    *("multiprocess", "ipython", "ipykernel", "debugpy", "coverage", "pytest"),
)
_VARIABLES = (lazy_install.DISABLE, "SPAWNSAFE_REUSE", "PYTHONHASHSEED")


def status() -> str:
    """Return the report. It imports none of the packages, since one may be what is broken."""
    setting = current_setting()
    versions = {name: _version(name) for name in _PACKAGES}
    rows = {
        "spawnsafe": f"{_version('spawnsafe') or 'not installed'}, in {bootstrap.PACKAGE_ROOT}",
        "enabled": "no" if setting is None else f"yes, by {setting[0]}",
        "run": "no"
        if bootstrap.run_options.value is None
        else "yes, this is beneath `spawnsafe run`",
        "workers": _workers((bootstrap.run_options.value or (setting and setting[1],))[0]),
        "python": f"{platform.python_implementation()} {platform.python_version()},"
        f" {sys.executable}",
        "platform": f"{platform.platform()}, {os.cpu_count()} CPUs",
        "variables": ", ".join(f"{k}={os.environ[k]}" for k in _VARIABLES if k in os.environ),
        "packages": ", ".join(f"{name} {found}" for name, found in versions.items() if found),
    }
    return "\n".join(f"{label + ':':<11}{text or 'none'}" for label, text in rows.items())


def _workers(method: str | None) -> str:
    if lazy_install.is_disabled():
        return f"stock Python's, since {lazy_install.DISABLE} turns everything off"
    if method is None and bootstrap.FORK_IS_SAFE and sys.version_info < (3, 14):
        return "real fork, where spawnsafe is on"
    return f"from a snapshot, by {method or bootstrap.default_method()}, where spawnsafe is on"


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
