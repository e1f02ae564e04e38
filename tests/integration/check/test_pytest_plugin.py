"""`pytest --spawnsafe`, and `assert_spawn_safe`."""

import importlib.metadata
import re

import pytest
from harness import programs_beside, require

read_program = programs_beside(__file__)

SUITE = read_program("suite")
# A checkout that is only on the path has no entry point.
IS_REGISTERED = bool(importlib.metadata.entry_points(group="pytest11", name="spawnsafe"))
PYTEST = ["-m", "pytest", "-q", *["-p", "spawnsafe._cli.pytest_plugin"] * (not IS_REGISTERED)]


@pytest.mark.parametrize("options", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_the_test_that_caused_a_finding_fails(project, options):
    project.write("store.py", "TABLE = {}")
    project.write("test_suite.py", SUITE)
    result = project.python(*PYTEST, "--spawnsafe", *options)
    failed = re.findall(r"^FAILED test_suite.py::(\S+)", result.out, re.MULTILINE)
    assert failed == ["test_patched", "test_closure[1]", "test_closure[2]", "test_fixture"], (
        result.out
    )
    assert "4 failed, 3 passed" in result.out
    assert "Traceback" not in result.err
    assert re.search(r"spawnsafe: \d+ workers were checked", result.out)
    assert "test_suite.py:16: SS203 Worker code uses store.TABLE['patched']" in result.out


def test_the_plugin_does_nothing_unless_asked(project):
    text = read_program("plugin_does_nothing_unless")
    project.write("test_suite.py", text)
    result = project.python(*PYTEST)
    assert result.status == 0, result.out


ASSERTING = read_program("asserting")


@pytest.mark.parametrize("is_installed", [False, True], ids=["plain", "under run"])
def test_assert_spawn_safe(project, is_installed):
    lines = (project.run if is_installed else project.script)(ASSERTING).lines
    assert (lines[0], lines[5]) == ("[1] True", "[]")
    for part in ("SS101 data.step", "SS105 data.lock", "SS106 data.kind", "main.py:17"):
        assert part in lines[1]
    assert "In the child, it raised" in lines[2] and "ZeroDivisionError" in lines[2]
    assert "exit code 7" in lines[3]
    assert "after 0.5 seconds" in lines[4]


@pytest.mark.slow
def test_assert_spawn_safe_leaves_a_model_as_it_is(project):
    require("torch")
    text = read_program("assert_spawn_safe_leaves")
    assert project.script(text).lines == ["False True False"]
