"""A large project's functions and classes are loaded once, and workers still see every change."""

import pytest
from harness import linux_only, programs_beside, require

read_program = programs_beside(__file__)

SHAPES = "import kit\n" + "".join(f"def step_{n}(size={n}): return size\n" for n in range(250))
SHAPES += "class Square(kit.Base):\n    sides = 4\n    def area(self): return step_2() * UNIT\n"
SHAPES += "UNIT = 1\n"
EXPECTED = [
    *["4 2 ['Square'] True"] * 3,
    "4 20 ['Square'] True",
    "5 20 ['Square'] True",
    *["5 30 ['Square'] True"] * 4,
    "[]",
]


def run(project, method, start):
    project.write("shapes.py", SHAPES)
    project.write("site-packages/kit.py", read_program("kit"))
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    text = read_program(start) + read_program("changes")
    if method == "fork":
        choice = "import multiprocessing; multiprocessing.set_start_method('fork')\n"
        return project.script(choice + text, env=env).lines
    return project.run(text, method, env=env).lines


def test_pools_see_each_change_and_none_of_an_earlier_worker(project, method):
    assert run(project, method, "by_pool") == [*EXPECTED, f"kept: {method == 'forkserver'}"]


@linux_only
def test_expected_output_is_forks(project):
    assert run(project, "fork", "by_pool") == [*EXPECTED, "kept: False"]


@pytest.mark.slow
@pytest.mark.reuse
def test_loaders_see_each_change_and_none_of_an_earlier_worker(project, method):
    require("torch")
    assert run(project, method, "by_loader") == [*EXPECTED, "kept: True"]
