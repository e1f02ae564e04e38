"""Finds the Python that the user means, which is not the command's own after `uv tool` or pipx."""

from __future__ import annotations

import os
import sys

# uv and pipx leave one of these files in the environment of each tool.
_TOOL_FILES = ("uv-receipt.toml", "pipx_metadata.json")
_UV_CACHE_FOLDERS = ("archive-v", "environments-v")  # Where `uvx` makes its environments.
# All that an environment has if it was made only to hold this command.
_OWN_PACKAGES = frozenset(
    {"spawnsafe", "psutil", "rich", "tomli", "markdown_it_py", "mdurl", "pygments"}
    | {"typing_extensions", "pip", "setuptools", "wheel"}
)
_IS_SUPPORTED = (
    "import sys; sys.exit(sys.hexversion < 0x30A0000 or sys.implementation.name != 'cpython')"
)


def choose(given: str | None) -> str:
    """Return the interpreter for `--python given`, or for None. Raise ValueError if it is unfit."""
    python = _named(given) if given is not None else _meant()
    if python == sys.executable:
        return python
    import subprocess

    try:
        is_fit = not subprocess.run([python, "-ISc", _IS_SUPPORTED], capture_output=True).returncode
    except OSError as error:
        raise ValueError(f"cannot run {python}: {error.strerror}") from None
    if not is_fit:
        raise ValueError(f"{python} is not CPython 3.10 or newer: name another with --python")
    return python


def _named(given: str) -> str:
    import shutil

    python = _python_in(given) if os.path.isdir(given) else shutil.which(given)
    if python is None:
        raise ValueError(f"--python: {given} is neither an interpreter nor an environment's folder")
    return os.path.abspath(python)  # Not `realpath`: a venv's python is a link to its base.


def _meant() -> str:
    if os.path.basename(sys.argv[0]) in ("__main__.py", "-c"):  # `python -m spawnsafe` has chosen.
        return sys.executable
    for folder in _candidates():
        if (python := _python_in(folder)) is not None:
            is_ours = os.path.samefile(folder, sys.prefix)
            return sys.executable if is_ours or _is_projects_environment() else python
    if _is_tools_environment():
        import shutil

        ours = os.path.dirname(sys.executable)  # `uvx` puts that first on PATH.
        path = os.pathsep.join(folder for folder in os.get_exec_path() if folder != ours)
        return (
            shutil.which("python", path=path)
            or shutil.which("python3", path=path)
            or sys.executable
        )
    return sys.executable


def _candidates() -> list[str]:
    """Return the active environments, and `.venv` here and above. conda's base is the last."""
    projects, folder = [], os.path.abspath(".venv") if os.path.exists(os.curdir) else ""
    while folder and folder not in projects:
        projects.append(folder)
        folder = os.path.join(os.path.dirname(os.path.dirname(folder)), ".venv")
    venv, conda = os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")
    is_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"  # conda activates that in every shell.
    ordered = [venv, *projects, conda] if is_base else [venv, conda, *projects]
    return [os.path.abspath(folder) for folder in ordered if folder]


def _python_in(folder: str) -> str | None:
    names = ("Scripts\\python.exe", "python.exe") if sys.platform == "win32" else ("bin/python",)
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in names)), None)


def _is_tools_environment() -> bool:
    is_cached = os.path.basename(os.path.dirname(sys.prefix)).startswith(_UV_CACHE_FOLDERS)
    return is_cached or any(os.path.exists(os.path.join(sys.prefix, name)) for name in _TOOL_FILES)


def _is_projects_environment() -> bool:
    """Whether this command is in a venv or named conda environment, along with other packages."""
    is_conda = os.path.basename(os.path.dirname(sys.prefix)) == "envs"
    if _is_tools_environment() or not (is_conda or sys.prefix != sys.base_prefix):
        return False
    import sysconfig

    entries = os.listdir(sysconfig.get_path("purelib"))
    names = {entry.partition("-")[0].lower() for entry in entries if entry.endswith(".dist-info")}
    return not names <= _OWN_PACKAGES
