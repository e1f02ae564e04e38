"""What `os.putenv` and C code do to the real environment, which `os.environ` does not show."""

import pytest
from harness import linux_only, programs_beside, require

read_program = programs_beside(__file__)


def test_worker_has_both_the_real_environment_and_os_environ(project, method):
    lines = project.run(read_program("hidden_variables"), method).lines
    assert lines == ["new None new | None old old", "None old old | None old old"]


@linux_only
@pytest.mark.slow
def test_worker_that_is_used_again_keeps_nothing_of_the_last_epoch(project):
    require("torch")
    lines = project.run(read_program("reused_worker")).lines
    assert lines == ["True [b'set', None] [None, None]"]
