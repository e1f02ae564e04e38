"""Shared memory: what has not changed is written once, and nothing is kept for long."""

import pytest
from harness import linux_only, posix_only, programs_beside, windows_only

from spawnsafe._transport.shared_memory import are_equal

read_program = programs_beside(__file__)

numpy = pytest.importorskip("numpy")

MAPPED = read_program("mapped")


@linux_only
def test_only_what_has_changed_is_written_again(project, method):
    text = read_program("only_what_has_changed")
    assert project.run(MAPPED + text, method).lines == ["True 3", "[1] 7 3"]


@pytest.mark.slow
@linux_only
def test_segments_are_given_up(project):
    text = read_program("segments_given_up")
    assert project.run(MAPPED + text).lines == ["True"]


@linux_only
def test_buffer_that_is_mostly_zeros_takes_little_memory(project):
    assert project.run(read_program("zeros")).lines == [f"True {64 << 20} True"]


def test_running_worker_does_not_see_a_change_that_the_next_one_does(project, method):
    result = project.run(
        read_program("running_worker_does_not"),
        method,
    )
    assert result.lines == ["0.0 5.0"]


@posix_only
def test_with_no_room_for_a_segment_its_contents_go_down_the_pipe(project, method):
    result = project.run(
        read_program("no_room_segment_contents"),
        method,
    )
    assert result.lines == ["(-1, 499999)"]


READ_ONLY = read_program("read_only")


def test_worker_can_make_a_read_only_array_writable(project):
    text = read_program("worker_can_make_read")
    assert project.run(READ_ONLY + text).lines == ["9 0"]


@windows_only
def test_read_only_array_has_a_read_only_view(project):
    """A copy-on-write one would be charged to the page file in every worker."""
    text = read_program("read_only_array_has")
    expected = "499999 access=ACCESS_READ, access=ACCESS_COPY,"
    assert project.run(READ_ONLY + text).lines == [expected]


@pytest.mark.parametrize("changed", [None, 0, 40_000_000, -1])
def test_comparison_finds_one_byte_wherever_it_is(changed):
    one, other = numpy.zeros((2, 70_000_001), "uint8")
    if changed is not None:
        other[changed] = 1
    stretches = [(one.ctypes.data, other.ctypes.data, len(one))]
    assert are_equal(stretches) == (changed is None)
