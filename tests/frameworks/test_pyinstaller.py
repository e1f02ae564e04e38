"""A PyInstaller bundle that calls `install()` and `freeze_support()` gets fork's results."""

import pytest
from harness import METHODS, execute, programs_beside, require

read_program = programs_beside(__file__)

HELPER = read_program("helper")
MAIN = read_program("main")
EXPECTED = ["imported", "top level", "[(10, True), (13, True)]", "[{'a': [1]}]"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", ["--onedir", "--onefile"])
def test_bundle(project, kind):
    require("PyInstaller")
    project.write("helper.py", HELPER)
    project.write("main.py", MAIN)
    built = project.python("-m", "PyInstaller", kind, "--log-level=WARN", "main.py")
    assert built.status == 0, built.err
    for source in ("helper.py", "main.py"):
        (project.folder / source).unlink()
    dist = project.folder / "dist"
    (program,) = dist.glob("main/main*" if kind == "--onedir" else "main*")
    assert not {"torch", "numpy", "pandas"} & {path.name for path in dist.rglob("*")}
    for method in METHODS:
        assert execute([program, method], dist).lines == EXPECTED
    assert "(10, {})" in execute([program, "spawn", "stock"], dist).lines
