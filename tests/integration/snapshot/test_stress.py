"""Starts in a busy parent: no hang, no lost exception, and no change in the parent."""

import pytest
from harness import posix_only, programs_beside, under

read_program = programs_beside(__file__)
STARTS, SEED = 40, 1


@posix_only
@pytest.mark.slow
def test_starts_while_threads_import_query_log_and_get_signals(project, method):
    project.write("main.py", read_program("busy_parent"))
    assert project.python(*under(method), "main.py", STARTS, SEED).lines == [str(STARTS)]
