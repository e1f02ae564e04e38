"""Descriptors keep their numbers. `tests/parity/handles` has the cases that fork can judge."""

import pytest
from harness import ROOT, linux_only, posix_only, programs_beside, require, under

read_program = programs_beside(__file__)

pytestmark = posix_only
LIKE_MACOS = {"PYTHONPATH": str(ROOT / "tests" / "support" / "like_macos")}


def test_number_that_is_not_passed_fails_and_leads_to_no_other_file(project, method):
    lines = project.run(read_program("number_out_of_sight"), method).lines
    assert lines == ["failed", "failed", "written: 0"]


def test_pipe_is_not_held_by_a_worker_that_only_has_its_number_as_data(project, method):
    """That program works under stock spawn, and hangs under fork."""
    lines = project.run(read_program("pipe_that_no_worker_names"), method).lines
    assert lines == ["[4950, 4950] ended"]


@linux_only
def test_fork_server_declines_a_start_that_needs_the_number_of_its_librarys_file(project):
    library = "import os\nfd = open(__file__, 'rb')\nread = lambda: os.pread(fd.fileno(), 9, 0)"
    folder = project.write("site-packages/keeper.py", library).parent
    text = read_program("library_holds_a_descriptor")
    lines = project.run(text, "forkserver", env={"PYTHONPATH": str(folder)}).lines
    assert lines[::2] == ["b'import os' b'mine'"] * 3
    assert lines[1::2] == ["True", "False", "True"]


@linux_only
def test_pools_workers_each_get_their_own_epoll_set_if_it_is_empty(project, method):
    assert project.run(read_program("empty_selector_in_a_pool"), method).lines == ["[1, 1]"]


def test_anonymous_map_is_refused_if_a_real_fork_may_share_it(project):
    result = project.run(read_program("anonymous_map_after_fork"))
    assert "board did not reach this worker" in result.err
    assert "os.fork() may be sharing" in result.err


@linux_only
def test_map_that_may_be_private_is_refused_where_the_system_cannot_tell(project):
    text = (
        "import mmap, multiprocessing\n"
        "own = mmap.mmap(-1, 1, flags=mmap.MAP_PRIVATE)\n"
        "multiprocessing.Process(target=own.write, args=[b'x']).start()\n"
    )
    assert "made with MAP_PRIVATE" in project.run(text, env=LIKE_MACOS).err


@linux_only
def test_no_snapshot_is_mapped_by_mmap_on_macos(project):
    """There `mmap.mmap` forces the file to the disk."""
    hook = (ROOT / "tests" / "support" / "like_macos" / "sitecustomize.py").read_text("utf-8")
    hook += "sys.addaudithook(lambda e, a: e == 'mmap.__new__' and a[0] != -1 and print(e))\n"
    folder = project.write("site/sitecustomize.py", hook).parent
    text = (
        "import multiprocessing, numpy\n"
        "table, text = numpy.ones(1 << 20), 'x' * 100_000\n"
        "for _ in range(2):\n"
        "    with multiprocessing.Pool(1) as pool:\n"
        "        print(pool.apply(lambda: int(table.sum()) + len(text)))\n"
    )
    project.write("main.py", text)
    result = project.python(*under(None), "main.py", env={"PYTHONPATH": str(folder)})
    assert result.lines == ["1148576"] * 2


@pytest.mark.slow
@pytest.mark.reuse
@linux_only
def test_worker_that_is_used_again_gets_each_epochs_numbers_and_keeps_none(project):
    require("torch")
    lines = project.run(read_program("loader_with_numbers")).lines
    assert lines == ["epoch 0", "epoch 1", "epoch 2", "1 []"]


def test_files_that_get_the_numbers_of_our_closed_descriptors_are_left_alone(project, method):
    assert project.run(read_program("all_closed"), method).lines == ["0", "0", "0", "{'ours'}"]
