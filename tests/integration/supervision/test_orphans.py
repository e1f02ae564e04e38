"""Nothing outlives a killed parent but a plain `Process`, and one Ctrl-C ends everything."""

import os
import signal
import subprocess
import time

import psutil
import pytest
from harness import WINDOWS, ends, kill_tree, linux_only, posix_only, programs_beside, windows_only

read_program = programs_beside(__file__)

HEAD = read_program("head")


def family(process, count):
    """Wait for some workers, and return their pids and those of all that the program started."""
    pids = [int(process.stdout.readline()) for _ in range(count)]
    return pids, [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def assert_all_end(pids):
    try:
        assert [pid for pid in pids if not ends(pid)] == []
    finally:
        for pid in pids:
            kill_tree(pid)


@pytest.mark.slow
def test_killed_parent_leaves_only_its_plain_process(project, way):
    # Where a thread does the watching, it needs the interpreter's lock.
    busy = "sleep" if way == "stock_spawn" and not WINDOWS else "hog"
    text = read_program("killed_parent_leaves_only", head=HEAD, busy=busy)
    temporary = project.folder / "tmp"
    temporary.mkdir()
    with (
        open(project.folder / "err", "w") as err,
        project.started_by(way, text, env={"TMPDIR": str(temporary)}, stderr=err) as process,
    ):
        ready, everyone = family(process, 5)
        plain = int((project.folder / "plain").read_text())
        process.kill()
        try:
            assert_all_end(set(ready) - {plain})
            assert psutil.pid_exists(plain)
        finally:
            (project.folder / "go").touch()
        assert_all_end({*everyone, plain})
    assert (project.folder / "survived").exists()
    assert list(temporary.iterdir()) == []
    assert "Traceback" not in (project.folder / "err").read_text()


def test_pool_made_in_a_thread_outlives_that_thread(project, way):
    result = project.by(way, read_program("pool_made_thread_outlives"))
    assert result.lines == ["True 1"]


@pytest.mark.slow
@pytest.mark.parametrize("workers_are", ["busy", "idle"])
def test_killed_parent_leaves_nothing_of_a_loader(project, method, workers_are):
    pytest.importorskip("torch")
    text = read_program(
        "killed_parent_leaves_nothing", head=HEAD, tasks=4 if workers_are == "busy" else 2
    )
    temporary = project.folder / "tmp"
    temporary.mkdir()
    with project.started_by(method, text, env={"TMPDIR": str(temporary)}) as process:
        ready, everyone = family(process, 2)
        process.kill()
        assert_all_end({*ready, *everyone})
    assert list(temporary.glob("pymp*")) == []


@linux_only
def test_killed_parent_leaves_nothing_that_is_still_importing(project, method):
    slow = "import os, time\nif os.path.exists('go'): open('importing', 'w'); time.sleep(600)"
    project.write("site-packages/slow.py", slow)
    text = "import slow\nopen('go', 'w').close()\ncontext.Pool(1).apply(lambda: slow)"
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    with project.started_by(method, text, env=env) as process:
        while not (project.folder / "importing").exists():
            assert process.poll() is None
            time.sleep(0.02)
        everyone = family(process, 0)[1]
        process.kill()
        assert_all_end(everyone)


@posix_only
@pytest.mark.parametrize(
    "call",
    [
        "with context.Pool(2) as pool: pool.map(sleep, range(9), 1)",
        "with ProcessPoolExecutor(2, context) as e: [f.result() for f in [e.submit(sleep) for _ in range(9)]]",  # noqa: E501
        "e = ProcessPoolExecutor(2, context); [f.result() for f in [e.submit(sleep) for _ in range(9)]]",  # noqa: E501
    ],
    ids=["pool", "executor", "executor left open"],
)
def test_one_ctrl_c_ends_everything(project, way, call):
    text = f"{HEAD}\nif __name__ == '__main__':\n    {call}"
    options = {"start_new_session": True, "stderr": subprocess.PIPE}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with project.started_by(way, text, **options) as process:
        everyone = family(process, 2)[1]
        os.killpg(process.pid, signal.SIGINT)
        err = process.communicate(timeout=60)[1]
        assert_all_end(everyone)
    assert process.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in err
    assert err.count("Traceback") <= 3, err
    assert "spawnsafe:" not in err


@posix_only
def test_interrupting_one_task_leaves_the_executor_working(project):
    result = project.by("spawn", read_program("interrupting_one_task_leaves"))
    assert result.lines == ["KeyboardInterrupt() 1"]


@posix_only
def test_workers_go_on_when_the_forkserver_is_killed(project):
    result = project.by("forkserver", read_program("workers_go_when_forkserver"))
    assert result.lines == ["True", "[5, -15]", "True", "1"]


@windows_only
@pytest.mark.parametrize(
    "wait",
    [
        "with context.Pool(1) as pool: pool.apply(sleep)",
        "with ProcessPoolExecutor(1, context) as e: [*e.map(sleep, range(9))]",
    ],
    ids=["pool", "executor"],
)
@pytest.mark.parametrize("flags", [[], ["--trace", "trace.json"]], ids=["plain", "timed"])
def test_ctrl_c_ends_a_wait_on_windows(project, wait, flags):
    """The event is raised as the console raises it, in a new thread, but for this process alone."""
    text = read_program("ctrl_c_ends_wait", head=HEAD, wait=wait)
    with project.started_by("spawn", text, *flags, stderr=subprocess.PIPE) as process:
        workers = family(process, 1)[0]
        (project.folder / "go").touch()
        err = process.communicate(timeout=60)[1]
        assert_all_end(workers)
    assert err.endswith("KeyboardInterrupt\n")
