"""The command works on a project's Python, which has neither spawnsafe nor its dependencies."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT, WINDOWS, execute

SCRIPTS = "Scripts" if WINDOWS else "bin"
PROGRAM = """
import multiprocessing, sys
def task(): return SCALE
if __name__ == "__main__":
    SCALE = 2
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(task), sys.prefix)
"""


@pytest.fixture
def venv(project, monkeypatch):
    """The project's `.venv`. `OTHER_PYTHON` may name another version to make it from."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    python, folder = os.environ.get("OTHER_PYTHON", sys.executable), project.folder / ".venv"
    assert execute([python, "-m", "venv", "--without-pip", folder], project.folder).status == 0
    project.write("main.py", PROGRAM)
    return folder


def check_every_command(project, venv, command, *options):
    def spawnsafe(name, *arguments):
        result = execute([*command, name, *options, *arguments], project.folder)
        assert result.status == (name == "check"), result.err
        return result

    example = shutil.copy(ROOT / "examples" / "local_function.py", project.folder)
    assert spawnsafe("run", "--start-method", "spawn", example).out == "hello, world\n"
    tools = spawnsafe("run", "--start-method", "spawn", "--report", "--verify", "main.py")
    assert tools.out == f"2 {venv}\n"
    assert "Verdict: " in tools.err and "spawnsafe verify: " in tools.err
    assert "SS201" in spawnsafe("check", "main.py").out
    assert str(venv) in spawnsafe("enable", "--start-method", "spawn").out
    assert execute([venv / SCRIPTS / "python", "main.py"], project.folder).lines == [f"2 {venv}"]
    assert f"enabled:   yes, by {venv}" in spawnsafe("status").out
    assert spawnsafe("disable").out.startswith("Disabled")


@pytest.mark.slow
def test_python_option(project, venv):
    check_every_command(project, venv, [sys.executable, "-m", "spawnsafe"], "--python", ".venv")


def test_python_option_that_names_nothing(project):
    result = project.python("-m", "spawnsafe", "status", "--python", "nowhere")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "nowhere is neither an interpreter" in result.err


@pytest.fixture(scope="module")
def installers(tmp_path_factory):
    """Return the folder of uv, uvx and pipx, and a wheel of spawnsafe's."""
    folder = tmp_path_factory.mktemp("installers")
    pip = [folder / SCRIPTS / "python", "-m", "pip", "-q"]
    for command in (
        [sys.executable, "-m", "venv", folder],
        [*pip, "install", "uv", "pipx"],
        [*pip, "wheel", "--no-deps", ROOT],
    ):
        result = execute(command, folder)
        assert result.status == 0, result.err
    return folder / SCRIPTS, next(folder.glob("spawnsafe-*.whl"))


@pytest.mark.packaging
@pytest.mark.parametrize("tool", ["uv", "uvx", "pipx"])
def test_installed_as_a_tool(project, venv, installers, tool, tmp_path_factory, monkeypatch):
    (folder, wheel), home = installers, tmp_path_factory.mktemp(tool)
    for name in ("UV_TOOL_DIR", "UV_CACHE_DIR", "PIPX_HOME", "PIPX_MAN_DIR"):
        monkeypatch.setenv(name, str(home / name))
    for name in ("UV_TOOL_BIN_DIR", "PIPX_BIN_DIR"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("UV_PYTHON", str(Path(folder, "python")))
    command = [folder / "uvx", "--from", wheel, "spawnsafe"]
    if tool != "uvx":
        verb = ["tool", "install"] if tool == "uv" else ["install"]
        installed = execute([folder / tool, *verb, wheel], home)
        assert installed.status == 0, installed.err
        command = [home / "spawnsafe"]
    check_every_command(project, venv, command)
    result = execute([*command, "run", "python", "main.py"], project.folder)
    assert result.out == f"2 {venv}\n", result.err
