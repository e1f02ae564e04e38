"""The arena: what has not changed is written once, and nothing is kept for long."""

import pytest
from harness import linux_only, posix_only, windows_only

from spawnsafe._transport.shared_memory import are_equal

numpy = pytest.importorskip("numpy")

MAPPED = """
import multiprocessing as mp, os, time, numpy
def file_of(array):
    address = array.ctypes.data
    for line in open("/proc/self/maps"):
        bounds, _, _, _, inode, *_ = line.split()
        low, high = (int(bound, 16) for bound in bounds.split("-"))
        if low <= address < high:
            return int(inode)
def look(*arrays):
    answers = mp.SimpleQueue()
    def work():
        answers.put([(file_of(array), int(array[-1])) for array in arrays])
        for array in arrays:
            array[-1] = -1
    process = mp.Process(target=work)
    process.start()
    process.join()
    return answers.get()
def arenas():
    entries = [e for e in os.scandir("/proc/self/fd") if "memfd:spawnsafe" in os.path.realpath(e)]
    try:
        return len({entry.stat().st_ino for entry in entries})
    except FileNotFoundError:
        return arenas()
"""


@linux_only
def test_only_what_has_changed_is_written_again(project, method):
    text = """
def main():
    arrays = [numpy.zeros(size) for size in (500_000, 500_000, *[20_000] * 10)]
    arrays[1][0] = 1
    first, second = look(*arrays), look(*arrays)
    print(first == second, len({file for file, _ in first}))
    arrays[1][-1] = 7
    third = look(*arrays)
    print([at for at in range(len(arrays)) if third[at][0] != first[at][0]], third[1][1], arenas())
main()
"""
    assert project.run(MAPPED + text, method).lines == ["True 3", "[1] 7 3"]


@linux_only
def test_segments_are_given_up(project):
    text = """
for number in range(6):
    look(numpy.full(500_000 + number, number))
print(0 < arenas() <= 2)
while arenas():
    time.sleep(0.1)
"""
    assert project.run(MAPPED + text).lines == ["True"]


def test_running_worker_does_not_see_a_change_that_the_next_one_does(project, method):
    result = project.run(
        """
        import multiprocessing as mp, numpy
        table = numpy.zeros(500_000)
        def total():
            return table.sum()
        with mp.Pool(1) as old:
            table[250_000] = 5
            with mp.Pool(1) as new:
                print(old.apply(total), new.apply(total))
        """,
        method,
    )
    assert result.lines == ["0.0 5.0"]


@posix_only
def test_with_no_room_for_a_segment_its_contents_go_down_the_pipe(project, method):
    result = project.run(
        """
        import multiprocessing as mp, numpy, resource
        table, view = (whole := numpy.arange(500_000)), whole[5:]
        def work():
            view[0] = -1
            return int(table[5]), int(table[-1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with mp.Pool(2) as pool:
            print(pool.apply(work))
        """,
        method,
    )
    assert result.lines == ["(-1, 499999)"]


READ_ONLY = """
import multiprocessing as mp, numpy
table = numpy.arange(500_000)
table.flags.writeable = False
"""


def test_worker_can_make_a_read_only_array_writable(project):
    text = """
def work():
    table.setflags(write=True)
    table[0] = 9
    return int(table[0])
with mp.Pool(1) as pool:
    print(pool.apply(work), table[0])
"""
    assert project.run(READ_ONLY + text).lines == ["9 0"]


@windows_only
def test_read_only_array_has_a_read_only_view(project):
    """A copy-on-write one would be charged to the page file in every worker."""
    text = """
other = table.copy()
def work():
    return int(table[-1]), table.base.__repr__().split()[2], other.base.__repr__().split()[2]
with mp.Pool(1) as pool:
    print(*pool.apply(work))
"""
    expected = "499999 access=ACCESS_READ, access=ACCESS_COPY,"
    assert project.run(READ_ONLY + text).lines == [expected]


@pytest.mark.parametrize("changed", [None, 0, 40_000_000, -1])
def test_comparison_finds_one_byte_wherever_it_is(changed):
    one, other = numpy.zeros((2, 70_000_001), "uint8")
    if changed is not None:
        other[changed] = 1
    stretches = [(one.ctypes.data, other.ctypes.data, len(one))]
    assert are_equal(stretches) == (changed is None)
