"""Processes that are started ahead of need get the state of the real start, and never linger."""

import time

import psutil
import pytest
from harness import ends, linux_only, posix_only, programs_beside, require, under

from spawnsafe._launch.process_resources import count_cores

read_program = programs_beside(__file__)
COMMON = read_program("common")


@pytest.mark.parametrize(("kind", "size"), [("pool", 2), ("executor", 1)])
def test_third_pool_finds_its_processes_waiting(project, kind, size):
    assert project.run(COMMON + read_program("pools", kind=kind)).lines == [
        "0 False 0 0 False",
        "0 False 1 1 False",
        f"{size} True 2 2 False",
        f"{size} True 3 3 True",
    ]


@pytest.mark.skipif(count_cores() < 2, reason="needs two cores")
def test_each_worker_of_the_first_pool_imports_during_the_comparison(project):
    project.write("main.py", "import multiprocessing\nmultiprocessing.Pool(2).apply(int)")
    result = project.python(*under("spawn"), "--verbose", "main.py")
    assert result.err.count("started in a process that was started ahead") == 2, result.err


def test_reuse_setting_turns_it_off(project):
    text = COMMON + read_program("pools", kind="pool")
    lines = project.run(text, env={"SPAWNSAFE_REUSE": "0"}).lines
    assert [line[:7] for line in lines] == ["0 False"] * 4


def test_they_end_when_the_environment_changes_or_nothing_claims_them(project):
    assert project.run(COMMON + read_program("changed_environment")).lines == [
        "1 False 3 True",
        "SPAWNSAFE_IDLE_SECONDS is 'soon': set it to a number of seconds, like 300",
    ]


def test_they_give_way_when_memory_is_short(project):
    assert project.run(COMMON + read_program("short_memory")).lines == ["True 0 1", "True 0"]


@pytest.mark.slow
def test_idle_limit_grows_with_the_programs_pauses(project):
    assert project.run(COMMON + read_program("long_pause")).lines == ["1 True"]


@posix_only
def test_they_outlive_ctrl_c_are_replaced_if_killed_and_end_with_the_program(project):
    with project.started(COMMON + read_program("interrupted")) as process:
        assert process.stdout.readline() == "True\n"
        is_replaced, waiting = process.stdout.readline().split()
        psutil.Process(process.pid).kill()
        assert is_replaced == "True"
        assert ends(int(waiting))


@pytest.mark.slow
@pytest.mark.reuse
def test_loaders_share_the_processes_that_their_construction_starts(project, method):
    require("torch")
    text = COMMON + read_program("loader", count=2 if method == "spawn" else 1)
    assert project.run(text, method).lines == ["0", f"{[(True, 'at the start')] * 2} True"]


@pytest.mark.slow
def test_loader_that_is_not_iterated_loses_its_processes(project, method):
    require("torch")
    assert project.run(COMMON + read_program("unclaimed"), method).lines == ["True True [0, 1]"]


def test_bare_processes_in_a_loop_find_new_processes_waiting(project):
    lines = project.run(COMMON + read_program("bare")).lines
    assert lines == ["False True 0 0", "False True 1 0", "True True 2 0", "True True 3 0"]


@pytest.mark.slow
def test_epoch_after_a_kept_error_finds_its_process_waiting(project):
    require("torch")
    assert project.run(COMMON + read_program("after_error")).lines == ["2 True"]


@linux_only
def test_one_whose_import_hangs_ends_with_the_program(project):
    library = """
        import os, time
        work = int
        if os.environ["PARENT"] != str(os.getpid()):
            with open("importing", "a") as file:
                print(os.getpid(), file=file)
            time.sleep(600)
    """
    project.write("site-packages/slow.py", library)
    listed = project.write("importing", "")
    with project.started(COMMON + read_program("hanging_import")) as process:
        while len(listed.read_text().split()) < 3:  # The fresh imports hang too.
            time.sleep(0.05)
        psutil.Process(process.pid).kill()
        assert all(map(ends, map(int, listed.read_text().split())))
