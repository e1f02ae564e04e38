"""The example runs from a built wheel, and from a git URL."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from harness import ROOT, WINDOWS, execute

EXAMPLE = ROOT / "examples" / "closure_pool.py"
OUTPUT = ["3 lines: [('spawn', 3), ('fork', 2), ('pool', 1)]"]
QUIET = {"PYTHONPATH": "", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def call(folder, *command):
    result = execute(command, folder, env=QUIET)
    assert result.status == 0, result.err
    return result


@pytest.mark.packaging
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(project, source):
    """These need a package index, for the build backend."""
    folder = project.folder
    if source == "wheel":
        call(folder, sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", ROOT)
        (requirement,) = folder.glob("*.whl")
        with zipfile.ZipFile(requirement) as wheel:
            assert "spawnsafe/py.typed" in wheel.namelist()
            assert any(name.endswith("licenses/LICENSE") for name in wheel.namelist())
    elif shutil.which("git") and (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs git, and a checkout")
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    commands = folder / "env" / ("Scripts" if WINDOWS else "bin")
    call(folder, commands / "pip", "install", "-q", requirement)
    shutil.copy(EXAMPLE, folder)
    ran = call(folder, commands / "spawnsafe", "run", "--start-method", "spawn", EXAMPLE.name)
    assert ran.lines == OUTPUT
