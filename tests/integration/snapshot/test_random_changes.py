"""Whatever a program does to a library's containers and instances, a worker has the same."""

import pytest
from harness import programs_beside, under

read_program = programs_beside(__file__)


@pytest.mark.parametrize("seed", ["1", "2"])
def test_random_changes_to_a_library_arrive(project, seed):
    project.write("site-packages/trees.py", read_program("library"))
    project.write("main.py", read_program("main"))
    result = project.python(*under("spawn"), "main.py", seed)
    assert (result.out, result.err) == ("[]\n[]\n", "")
