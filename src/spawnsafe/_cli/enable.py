"""`spawnsafe enable`, `disable` and `status`, which manage one `.pth` file in site-packages.

As Python starts, it runs each line of such a file that begins with `import`. Ours calls
`_enabled.arm`. Users' environments hold that file, so its name and that call never change.
"""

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
from .._version import __version__

# Python reads `.pth` files in sorted order, and that of an editable spawnsafe must precede ours.
_PTH_NAME = "zz_spawnsafe_enabled.pth"
_TEXT = "# Written by `spawnsafe enable`. `spawnsafe disable` removes it, and so may you.\n{}\n"
# If the package is gone, only the file can say so. Starting a worker imports a `popen_` module.
# In a virtual environment, Python may run the file twice.
_CODE = """\
try:
 from spawnsafe._enabled import arm
except ImportError:
 import os, sys
 class SpawnsafeNotice:
  is_due = os.environ.get({disable!r}, '') in ('', '0')
  is_due &= not any(call in ' '.join(sys.orig_argv) for call in {helpers!r})
  def find_spec(self, name, path=None, target=None):
   if self.is_due and name.startswith(('multiprocessing.popen_', 'multiprocess.popen_')):
    self.is_due = False
    print({notice!a}, file=sys.stderr)
 if not any(type(finder).__name__ == 'SpawnsafeNotice' for finder in sys.meta_path):
  sys.meta_path.insert(0, SpawnsafeNotice())
else:
 arm({method!r})"""
_NOTICE = (
    "spawnsafe: this environment is enabled, but the package has been moved or removed.\n"
    "  So workers start without it, and may not get their parent's state.\n"
    "  Run `spawnsafe enable` again, or delete {}."
)
# For an environment that does not have spawnsafe, this goes in front. The path is there only for
# this import, since it may lead to other packages that were built for another Python.
_FIND = (
    "import sys\nsys.path.insert(0, {!a})\ntry:\n import spawnsafe\nexcept ImportError:\n pass\n"
    "del sys.path[0]\n"
)
# It drops the current folder from the path, and any copy of ours that an earlier `enable` imports.
_FORGET = (
    "import sys\ndel sys.path[0]\n"
    "for name in list(sys.modules):\n if name.split('.')[0] == 'spawnsafe': del sys.modules[name]\n"
)
_MAIN = "from spawnsafe._cli.main import main\nsys.exit(main())"
_TEST = (
    "import multiprocessing, sys\n"
    "sys.exit(not {'spawnsafe._enabled', 'spawnsafe._install'} <= sys.modules.keys())"
)
# `status` shows the versions of these packages, and the values of these variables.
_PACKAGES = (
    *("torch", "numpy", "pandas", "lightning", "pytorch-lightning", "transformers", "datasets"),
    *("multiprocess", "ipython", "ipykernel", "debugpy", "coverage", "pytest"),
)
_VARIABLES = (lazy_install.DISABLE, "SPAWNSAFE_REUSE", "SPAWNSAFE_IDLE_SECONDS", "PYTHONHASHSEED")


class Failure(Exception):
    """A command could not do its work, and has changed nothing."""


def repeat_in(python: str, arguments: list[str]) -> int:
    """Run our command in another Python, and return its status."""
    code = f"{_FORGET}{_FIND.format(bootstrap.PACKAGE_ROOT)}{_MAIN}"
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONSAFEPATH"}
    return subprocess.run([python, "-c", code, *arguments], env=environment).returncode


def _pth_paths() -> list[Path]:
    """Return where the file may be: first in the environment, then in the user's own packages."""
    folders = [sysconfig.get_path("purelib")]
    if site.ENABLE_USER_SITE and sys.prefix == sys.base_prefix:
        folders.append(site.getusersitepackages())
    return [Path(folder, _PTH_NAME) for folder in folders]


def _current_setting() -> tuple[Path, str | None] | None:
    """Return the file that enables this interpreter, and its start method."""
    for path in _pth_paths():  # Python reads the user's file first, so the environment's wins.
        with contextlib.suppress(OSError):
            match = re.search(r"arm\(\\?'(\w+)", path.read_text("ascii", "replace"))
            return path, match and match[1]
    return None


def enable(method: str | None) -> str:
    """Write the file, and return what to tell the user."""
    path, *user_paths = _pth_paths()
    if user_paths and not path.exists() and user_paths[0].parent == Path(bootstrap.PACKAGE_ROOT):
        path = user_paths[0]  # spawnsafe was installed with `pip install --user`.
    is_elsewhere = _version("spawnsafe") is None
    code = _FIND.format(bootstrap.PACKAGE_ROOT) if is_elsewhere else ""
    code += _CODE.format(
        disable=lazy_install.DISABLE,
        helpers=lazy_install.HELPER_IMPORTS,
        notice=_NOTICE.format(path),
        method=method,
    )
    text = _TEXT.format(f"import sys; exec({code!r}, {{}})")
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
    done = f"Enabled for every program that {sys.executable} runs. `spawnsafe disable` undoes it."
    where = f"\nThat uses the spawnsafe in {bootstrap.PACKAGE_ROOT}, so repeat it if that moves."
    return done + where * is_elsewhere


def _write(path: Path, contents: bytes) -> None:
    with replacing(path) as file:
        file.write(contents)


def _takes_effect() -> bool:
    """Whether a new Python installs spawnsafe. It runs where no user's file can shadow a module."""
    environment = {**os.environ, lazy_install.DISABLE: "0"}
    command, folder = [sys.executable, "-c", _TEST], sysconfig.get_path("stdlib")
    return not subprocess.run(command, env=environment, cwd=folder, capture_output=True).returncode


def disable() -> str:
    """Remove the file, and return what to tell the user."""
    present = [path for path in _pth_paths() if path.exists()]
    for path in present:
        try:
            path.unlink()
        except OSError as error:
            raise Failure(f"cannot remove {path}: {error.strerror}.") from None
    return f"{'Disabled' if present else 'It was not enabled'} for {sys.executable}."


def status() -> str:
    """Return what is on, and packages' versions. No package is imported: it may be broken."""
    setting, run_options = _current_setting(), bootstrap.run_options.value
    method = run_options[0] if run_options else setting[1] if setting else None
    python = f"{platform.python_implementation()} {platform.python_version()}"
    versions = {name: _version(name) for name in _PACKAGES}
    rows = {
        "spawnsafe": f"{__version__}, in {bootstrap.PACKAGE_ROOT}",
        "enabled": "no" if setting is None else _describe_setting(setting[0]),
        "run": "no" if run_options is None else "yes, this is beneath `spawnsafe run`",
        "workers": _describe_workers(method),
        "python": f"{python}, {sys.executable}",
        "platform": f"{platform.platform()}, {os.cpu_count()} CPUs",
        "variables": ", ".join(f"{k}={os.environ[k]}" for k in _VARIABLES if k in os.environ),
        "packages": ", ".join(f"{name} {version}" for name, version in versions.items() if version),
    }
    return "\n".join(f"{label + ':':<11}{text or 'none'}" for label, text in rows.items())


def _describe_setting(path: Path) -> str:
    if _takes_effect():
        return f"yes, by {path}"
    return f"no: {path} is there, but spawnsafe does not load. Run `spawnsafe enable` again"


def _describe_workers(method: str | None) -> str:
    if lazy_install.is_disabled():
        return f"stock Python's, since {lazy_install.DISABLE} turns everything off"
    is_chosen_for_linux = method is None and bootstrap.FORK_IS_SAFE
    if method == "fork" or (is_chosen_for_linux and sys.version_info < (3, 14)):
        return "real fork, where spawnsafe is on"
    if is_chosen_for_linux and sys.platform == "linux":
        return "real fork whenever that is safe, and otherwise from a snapshot, by forkserver"
    return f"from a snapshot, by {method or bootstrap.default_method()}, where spawnsafe is on"


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
