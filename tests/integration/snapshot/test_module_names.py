"""A module of the user's is user code, even if its name is or begins like a library's."""

import pytest
from harness import programs_beside

read_program = programs_beside(__file__)


@pytest.mark.parametrize(
    "name", ["comm", "pytest_helpers", "pydevice", "queue_worker", "decorator", "multiprocess"]
)
def test_its_thread_is_paused_and_its_patch_is_carried(project, name):
    project.write(f"{name}.py", read_program("helper"))
    assert project.run(read_program("uses_helper", name=name)).lines == ['True 5000 "other"']
