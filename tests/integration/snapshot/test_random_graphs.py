"""Seeded random object graphs have the same shape, identity and behaviour in a worker."""

import sys

import pytest
from harness import ROOT, WINDOWS, programs_beside, under

read_program = programs_beside(__file__)
SCRIPT = ROOT / "tests" / "support" / "random_graph.py"
SEEDS = {"spawn": ("0", "12" if WINDOWS else "30"), "forkserver": ("30", "150")}


@pytest.mark.slow
def test_worker_sees_what_the_parent_and_a_forked_child_see(project, method):
    first, end = SEEDS[method]
    lines = project.python(*under(method), SCRIPT, "default", first, end).lines
    assert len(lines) == int(end) - int(first)
    assert [line for line in lines if not line.endswith(" same")] == []
    assert max(int(line.split()[1]) for line in lines) > 100
    if sys.platform == "linux":
        forked = project.python("-W", "ignore", SCRIPT, "fork", first, end).lines
        assert lines == forked


def test_long_collections_keep_their_values_identities_and_order(project, method):
    first, end = (0, 6) if method == "spawn" else (6, 50)
    project.write("main.py", read_program("collections"))
    lines = project.python(*under(method), "main.py", first, end).lines
    assert lines == [*(f"{seed} same" for seed in range(first, end)), "hooks dropped"]
