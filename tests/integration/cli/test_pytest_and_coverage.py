"""pytest and coverage work with workers as they do under fork."""

import json
import shutil
from pathlib import Path

import pytest
from harness import programs_beside, require, under

import spawnsafe

read_program = programs_beside(__file__)

SUITE = read_program("suite")


@pytest.mark.slow
@pytest.mark.parametrize("command", [["pytest"], ["-m", "pytest"]], ids=" ".join)
def test_pytest(project, method, command):
    project.write("test_it.py", SUITE)
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if command == ["pytest"] and "can't open" in project.python(*under(None), "pytest", "-h").err:
        pytest.skip("pytest is not installed as a command")
    result = project.python(*under(method), *command, "-q", "--basetemp=scratch", env=env)
    assert "1 failed, 5 passed" in result.out, result.out + result.err
    assert "assert 3 == (1 + 1)" in result.out
    assert "last words" in result.out.partition("Captured stdout call")[2]


MEASURED = read_program("measured")


@pytest.mark.parametrize(
    "setting", ["concurrency = multiprocessing", "patch = subprocess", "patch = _exit"]
)
def test_coverage_measures_workers(project, method, setting):
    require("coverage")
    project.write("main.py", MEASURED)
    project.write(".coveragerc", f"[run]\nparallel = true\ninclude = main.py\n{setting}\n")
    assert project.python(*under(method), "-m", "coverage", "run", "main.py").lines == []
    for step in ("combine", "json"):
        assert project.python("-m", "coverage", step, "-q").status == 0
    report = json.loads((project.folder / "coverage.json").read_text())
    assert report["files"]["main.py"]["missing_lines"] == [10]


@pytest.mark.parametrize("way", ["run", "enable"])
def test_coverage_leaves_out_a_copy_that_lies_outside_the_environment(project, way):
    """That is where `pipx` or `uv tool` puts spawnsafe."""
    require("coverage")
    tool = project.folder / "tool"
    shutil.copytree(Path(spawnsafe.__file__).parent, tool / "spawnsafe")
    project.write("main.py", "import multiprocessing\nmultiprocessing.Pool(1).apply(int)\n")
    if way == "enable":
        project.write("tool/sitecustomize.py", "from spawnsafe._enabled import arm; arm('spawn')")
    prefix, env = under("spawn") if way == "run" else [], {"PYTHONPATH": str(tool)}
    assert project.python(*prefix, "-m", "coverage", "run", "main.py", env=env).lines == []
    assert project.python("-m", "coverage", "json", "-q").status == 0
    assert list(json.loads((project.folder / "coverage.json").read_text())["files"]) == ["main.py"]
