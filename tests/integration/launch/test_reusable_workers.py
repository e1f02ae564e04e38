"""DataLoader workers that are used again give a new worker's results, and leave nothing behind."""

import importlib.util
import json
import shutil

import psutil
import pytest
from harness import ROOT, Project, ends, linux_only, posix_only, programs_beside, under

read_program = programs_beside(__file__)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.reuse,
    pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs torch"),
]

EPOCHS = ROOT / "tests" / "support" / "epochs"
EXPECTED = dict(
    part.split("\n", 1) for part in (EPOCHS / "main.out").read_text("utf-8").split("== ")[1:]
)
UNFIT = [name for name in EXPECTED if name.startswith("keeps_")]
FIT = [name for name in EXPECTED if name not in UNFIT]


def run_epochs(folder, arguments, scenarios, start=""):
    """Return by scenario its output, and the pids of the workers in each of its epochs."""
    shutil.copytree(EPOCHS, folder, dirs_exist_ok=True)
    project = Project(folder)
    text = (folder / "main.py").read_text("utf-8")
    project.write("main.py", text.replace("pids = []\n", f"pids = []\n{start}\n"))
    env = {"PYTHONPATH": str(folder / "site-packages")}
    output = "\n".join(project.python(*arguments, "main.py", *scenarios, env=env).lines) + "\n"
    printed = dict(part.split("\n", 1) for part in output.split("== ")[1:])
    return {n: (printed[n], json.loads((folder / f"{n}.pids").read_text())) for n in scenarios}


def needing_their_libraries(scenarios):
    for library in ("h5py", "lmdb"):
        pytest.importorskip(library)
    return scenarios


def check(results, *, reused):
    assert {name: printed for name, (printed, _) in results.items()} == {
        name: EXPECTED[name] for name in results
    }
    for name, (_, epochs) in results.items():
        workers = [pid for pids in epochs for pid in pids]
        # Up to three are alive at once, and they take turns.
        assert len(set(workers)) <= 3 if reused else len(set(workers)) == len(workers), name


def test_workers_that_are_used_again_give_forks_results(tmp_path):
    results = run_epochs(tmp_path, under("spawn"), needing_their_libraries(FIT))
    check(results, reused=True)
    assert len({pid for _, epochs in results.values() for pids in epochs for pid in pids}) <= 3


@linux_only
def test_recorded_output_is_forks(tmp_path):
    start = "multiprocessing.set_start_method('fork')"
    scenarios = needing_their_libraries(list(EXPECTED))
    check(run_epochs(tmp_path, ["-W", "ignore"], scenarios, start), reused=False)


@posix_only
def test_forkserver_gives_the_same_with_new_workers(tmp_path):
    scenarios = needing_their_libraries(list(EXPECTED))
    check(run_epochs(tmp_path, under("forkserver"), scenarios), reused=False)


def test_worker_that_keeps_something_is_not_used_again(tmp_path):
    check(run_epochs(tmp_path, under("spawn"), UNFIT), reused=False)


@linux_only
def test_break_leaks_no_memory_where_tensors_are_shared_by_name(tmp_path):
    """That is the only way on Windows and macOS."""
    start = read_program("break_leaks_no_memory")
    results = run_epochs(tmp_path, under("spawn"), ["breaks", "leaked"], start)
    printed, epochs = results["breaks"]
    assert printed == EXPECTED["breaks"]
    # A worker declines a start that needs the number of one of torch's sockets, so not all stay.
    assert len({pid for pids in epochs for pid in pids}) < sum(map(len, epochs))


LOADER = read_program("loader")


def test_setting_turns_reuse_off_and_a_killed_idle_worker_is_replaced(project):
    text = read_program("setting_turns_reuse_off")
    assert project.run(LOADER + text).out.splitlines() == [
        "True True",
        "True False False",
        "SPAWNSAFE_REUSE is 'never': set it to 0 for new workers each epoch, or 1",
    ]


def test_explicit_context_uses_workers_again(project):
    text = LOADER.replace("workers=1", "workers=1, multiprocessing_context=context")
    text += "import spawnsafe\ncontext = spawnsafe.get_context('spawn')\n"
    assert project.script(text + "print(workers() == workers())").lines == ["True"]


@pytest.mark.parametrize("pid", ["os.getpid()", "torch.multiprocessing.current_process().pid"])
def test_worker_whose_pid_is_used_is_not_used_again(project, pid):
    text = LOADER.replace("logging.makeLogRecord({}).process", pid)
    assert project.run(f"{text}print(workers() != workers())").lines == ["True"]


def test_many_epochs_leave_a_worker_flat_and_it_ends_when_idle(project):
    text = read_program("many_epochs_leave_worker")
    assert project.run(LOADER + text).lines == ["True True", "ended"]


def test_idle_worker_holds_no_pipe_and_ends_with_a_killed_parent(project):
    text = read_program("idle_worker_holds_no")
    with project.started(LOADER + text) as process:
        worker, again, parent = map(int, process.stdout.readline().split())
        assert worker == again
        psutil.Process(parent).kill()
        assert ends(worker)


def test_worker_that_imports_during_its_work_is_used_again(project):
    text = LOADER.replace("index: logging", "index: __import__('colorsys') and logging")
    assert project.run(f"{text}print(workers() == workers() == workers())").lines == ["True"]


@posix_only
def test_epoch_waits_for_the_reset_only_if_the_worker_has_a_file_open(project):
    library = project.write("site-packages/slow.py", read_program("slow_library"))
    env = {"PYTHONPATH": str(library.parent)}
    assert project.run(read_program("slow_reset"), env=env).lines == ["unlocked", "1"]


def test_what_an_epoch_keeps_on_its_thread_is_dropped(project):
    assert project.run(read_program("thread_attribute")).lines == ["0", "1"]


def test_diagnostics_that_an_epoch_switches_on_are_off_in_the_next(project):
    assert project.run(read_program("diagnostics")).lines == ["(False, False, 0)"] * 2
