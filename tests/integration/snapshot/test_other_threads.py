"""A snapshot is of one moment, whatever the other threads are about to run."""

import pytest
from harness import programs_beside

read_program = programs_beside(__file__)


@pytest.mark.parametrize("owner", ["event_loop", "pool", "thread_pool", "executor"])
def test_thread_that_waits_to_run_callbacks_is_paused(project, owner):
    assert project.run(read_program("callbacks", owner=owner)).lines == ["True 5000"] * 3
