"""macOS's semaphores, imitated by a subclass of `_multiprocessing.SemLock`."""

import pytest
from harness import posix_only, programs_beside

read_program = programs_beside(__file__)


@posix_only
@pytest.mark.parametrize("way", ["spawn", "get_context", "stock_spawn"])
def test_queues_have_the_size_and_the_limit_that_they_have_on_linux(project, way):
    site = project.write("site-packages/sitecustomize.py", read_program("sitecustomize")).parent
    result = project.by(way, read_program("queues"), env={"PYTHONPATH": str(site)})
    assert result.lines == ["[200, 0, 1, 60] True True", "0 200 19900 0", "1"]
