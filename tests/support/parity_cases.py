"""Finds the programs in tests/parity, and copies one into a project.

A case is NAME.py, or NAME/main.py. NAME.out is its output under stock fork; in `beyond`, where
fork fails, it is written by reasoning. A line `# needs: torch, posix` says what a case requires.
"""

import importlib.util
import re
import shutil
import sys

import pytest
from harness import ROOT, WINDOWS, programs_beside

# Each is a sitecustomize: the first makes fork the default, the second makes forking an error.
FORK = programs_beside(__file__)("default_fork")
NO_FORK = programs_beside(__file__)("forbid_fork")
FOLDER = ROOT / "tests" / "parity"
CASES = sorted(
    str(out.relative_to(FOLDER).with_suffix("").as_posix()) for out in FOLDER.glob("*/*.out")
)


def script_of(case):
    return FOLDER / case / "main.py" if (FOLDER / case).is_dir() else FOLDER / f"{case}.py"


def needs_of(case):
    """Return the packages that a case imports, and "posix" if it cannot run on Windows."""
    lines = re.findall(r"^# needs: (.+)$", script_of(case).read_text("utf-8"), re.MULTILINE)
    return " ".join(lines).replace(",", "").split()


def prepare(project, case):
    """Copy a case into the project, and return its expected output."""
    source = FOLDER / case
    if source.is_dir():
        shutil.copytree(source, project.folder, dirs_exist_ok=True)
    else:
        shutil.copyfile(source.with_suffix(".py"), project.folder / "main.py")
    for need in needs_of(case):
        if WINDOWS if need == "posix" else importlib.util.find_spec(need) is None:
            pytest.skip(f"needs {need}")
        if need == "pytest_forked" and pytest.version_tuple >= (9, 2):
            pytest.skip("pytest-forked fails with this pytest, under fork too")
        if need == "multiprocess" and sys.version_info >= (3, 15):
            pytest.skip("dill, which multiprocess uses, fails on 3.15 under fork too")
    return source.with_suffix(".out").read_text(encoding="utf-8")
