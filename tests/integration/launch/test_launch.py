"""Workers as processes: how they end, what they leave behind, and the fork server."""

import os
import signal
import sys

import pytest
from harness import ends, linux_only, posix_only, programs_beside, under, windows_only

read_program = programs_beside(__file__)


def test_exit_codes_and_timeouts(project, method):
    result = project.run(
        read_program("exit_codes_timeouts"),
        method,
    )
    assert result.lines == ["True 0 4 9 -15"]


def test_traceback_of_a_worker_has_none_of_our_frames(project, method):
    text = "import multiprocessing as mp\nmp.Process(target=lambda: 1 / 0).start()"
    result = project.run(text, method)
    assert "target=lambda: 1 / 0" in result.err
    assert f"spawnsafe{os.sep}_" not in result.err


def test_file_that_a_worker_leaves_open_is_flushed(project, method):
    """Stock spawn flushes it as the interpreter ends, so a program may rely on that."""
    result = project.run(
        read_program("file_worker_leaves_open"),
        method,
    )
    assert result.lines == ["kept"]


def test_threads_start_processes_at_once(project, method):
    result = project.run(
        read_program("threads_start_processes_once"),
        method,
    )
    assert result.lines == ["True"]


@posix_only
def test_descriptors_and_files_stay_flat(project, method):
    (project.folder / "temporary").mkdir()
    result = project.run(
        read_program("descriptors_files_stay_flat"),
        method,
        # On a busy machine the pauses are long enough to have processes started ahead.
        env={"TMPDIR": str(project.folder / "temporary"), "SPAWNSAFE_REUSE": "0"},
    )
    assert result.lines == ["1 []"]


@linux_only
def test_workers_share_the_payload(project, method):
    """A large array is mapped, so a worker that only reads it has no copy of its own."""
    pytest.importorskip("numpy")
    result = project.run(
        read_program("workers_share_payload_file"),
        method,
    )
    assert result.lines == ["(20000000, True)"]


FORKSERVER = read_program("forkserver")


def with_kit(project, text, extra=""):
    """The kit keeps its importer's pid as a number like an address, which is never carried."""
    project.write("site-packages/kit.py", f"import os\nIMPORTED_IN = [os.getpid() << 40]\n{extra}")
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    return project.run(FORKSERVER + text, "forkserver", env=env)


@posix_only
def test_forkserver_imports_once_until_a_variable_read_at_import_changes(project):
    text = read_program("forkserver_imports_once_until")
    assert with_kit(project, text).lines == ["True", "True True"]


@posix_only
def test_library_that_starts_a_thread_is_not_forked(project):
    thread = "import threading, time\nthread = threading.Thread(target=time.sleep, args=(99,))\n"
    thread += "thread.daemon = True\nthread.start()"
    text = (
        "for _ in 'ab': print(ask(lambda: (imported_in() == os.getpid(), kit.thread.is_alive())))"
    )
    assert with_kit(project, text, thread).lines == ["(True, True)"] * 2


@posix_only
def test_killed_forkserver_is_replaced(project):
    text = read_program("killed_forkserver_replaced")
    assert with_kit(project, text).lines == ["[True, True]"]


@posix_only
def test_forkserver_ends_with_its_parent(project):
    text = "import multiprocessing as mp, posix, time\n"
    text += "with mp.Pool(1) as pool: print(pool.apply(posix.getppid), flush=True)\ntime.sleep(100)"
    with project.started(text, "forkserver") as process:
        forkserver = int(process.stdout.readline())
        assert forkserver != process.pid
        os.kill(process.pid, signal.SIGKILL)
        assert ends(forkserver)


@posix_only
def test_import_is_muted_on_a_terminal_and_still_sees_one(project):
    project.write("site-packages/loud.py", "import sys\nprint('banner')\nTTY = sys.stdout.isatty()")
    project.write(
        "main.py",
        """
        import multiprocessing as mp, loud
        mp.Process(target=lambda: print("worker", loud.TTY)).start()
        """,
    )
    command = [sys.executable, *under("spawn"), "main.py"]
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    result = project.python("-c", f"import pty; pty.spawn({command!r})", env=env)
    assert result.out.split() == ["banner", "worker", "True"]


@windows_only
def test_parent_without_a_console_opens_no_window(project):
    result = project.run(read_program("parent_without_console_opens"))
    assert result.lines == ["0"]


@posix_only
def test_small_number_that_is_no_descriptor_does_not_rule_out_the_forkserver(project):
    text = read_program("small_number_no_descriptor")
    assert with_kit(project, text).lines == ["True"]


def test_workers_import_at_the_same_time(project):
    """Each waits, inside an import, for all the others to get there. There are more than cores."""
    project.write("site-packages/meeting.py", read_program("workers_import_meeting"))
    text = read_program("workers_import_same_time")
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    assert project.run(text, env=env).lines == ["1"]


def test_worker_imports_none_of_what_takes_a_snapshot(project):
    text = read_program("worker_imports_none_what")
    modules = set(project.run(text).lines)
    assert "spawnsafe._launch.worker" in modules
    assert not modules & {"spawnsafe._snapshot.capture", "spawnsafe._pickling.pickler"}


@posix_only
def test_forkserver_is_replaced_when_a_library_is_reloaded(project):
    text = read_program("forkserver_replaced_when_library")
    assert with_kit(project, text, "def version(): return 1").lines == ["1", "second edition"]


@posix_only
def test_forkserver_that_served_a_pool_serves_a_worker_with_workers_of_its_own(project):
    text = read_program("forkserver_served_pool_serves")
    kit = "level = 0\ndef raise_level():\n    global level\n    level += 1"
    assert with_kit(project, text, kit).lines == ["0", "1"]


@pytest.mark.parametrize("context", ["mp", "spawnsafe.get_context()"])
def test_pools_supervisor_sleeps_through_results_and_still_does_its_work(project, context):
    result = project.run(read_program("pools_supervisor_sleeps_through", context=context))
    assert result.lines == ["2 True"]


def test_snapshot_keeps_no_local_variable_alive(project):
    result = project.run(read_program("snapshot_keeps_no_local"))
    assert result.lines == ["None"]


@linux_only
def test_a_program_that_looks_among_its_children_finds_its_worker(project, method):
    result = project.run(read_program("listed_as_children"), method)
    assert result.lines == ["listed: True", "left over: 0"]


@posix_only
def test_signal_handler_joins_the_process_that_is_being_joined(project, method):
    assert project.run(read_program("handler_joins"), method).lines == ["-15", "-15"]


def test_each_worker_of_a_pool_keeps_its_own_attributes(project, method):
    result = project.run(read_program("pools_own_process_class"), method)
    assert result.lines == ["[0, 1]", "[[2], [3]]"]


def test_worker_imports_from_a_folder_that_was_made_after_an_earlier_start(project, method):
    result = project.run(read_program("folder_made_later"), method)
    assert result.lines == ["os", "in_plugins", "in_work"]
