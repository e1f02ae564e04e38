"""A frozen program that calls `install()` gets fork's results, or is told why it does not."""

import os
import sys

import pytest
from harness import METHODS, execute, programs_beside, require

read_program = programs_beside(__file__)

EXPECTED = ["imported", "top level", "[(10, True), (13, True)]", "[{'a': [1]}]"]
PYINSTALLER = ["PyInstaller", "--log-level=WARN", "main.py"]
CX_FREEZE = ["cx_Freeze", "--script=main.py", "--target-dir=dist", "--excludes=torch,numpy,pandas"]

pytestmark = pytest.mark.timeout(600)


def build(project, main, tool, *arguments):
    require(tool)
    project.write("helper.py", read_program("helper"))
    project.write("main.py", read_program(main))
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]  # For patchelf.
    built = project.python("-m", tool, *arguments, env={"PATH": path})
    assert built.status == 0, built.err
    for source in ("helper.py", "main.py"):
        (project.folder / source).unlink()


@pytest.mark.parametrize(
    ("command", "pattern"),
    [
        pytest.param([*PYINSTALLER, "--onedir"], "main/main*", id="PyInstaller, one folder"),
        pytest.param([*PYINSTALLER, "--onefile"], "main*", id="PyInstaller, one file"),
        pytest.param(CX_FREEZE, "main*", id="cx_Freeze"),
    ],
)
def test_bundle(project, command, pattern):
    build(project, "main", *command)
    dist = project.folder / "dist"
    (program,) = dist.glob(pattern)
    packages = {path.name for path in (*dist.glob("main/_internal/*"), *dist.glob("lib/*"))}
    assert packages or "--onefile" in command
    assert not {"torch", "numpy", "pandas"} & packages
    for method in METHODS:
        assert execute([program, method], dist).lines == EXPECTED
    assert "(10, {})" in execute([program, "spawn", "stock"], dist).lines


def test_a_program_that_nuitka_has_compiled_is_warned_and_still_runs(project):
    build(project, "compiled", "nuitka", "--output-filename=program", "main.py")
    done = execute([project.folder / "program"], project.folder)
    assert (done.status, done.out) == (0, "[0, 1, 4]\n")
    assert done.err.count("NotCarriedWarning") == 1
    assert "Nuitka has compiled" in done.err
