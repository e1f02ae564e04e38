"""With little memory, disk or descriptors, a start falls back or fails clearly. It is private."""

import shutil
import subprocess
import sys

import pytest
from harness import ROOT, execute, linux_only, posix_only, programs_beside, under, windows_only

read_program = programs_beside(__file__)

SUM = read_program("sum")


@posix_only
def test_file_size_limit(project, method):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))\n"
    assert project.by(method, limit + SUM).lines == ["[3000000, 3000001]"]


@linux_only
@pytest.mark.parametrize("memfd", [True, False], ids=["memfd", "no memfd"])
def test_small_dev_shm_and_full_disk(project, method, memfd):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("needs mounts of its own")
    refusal = "import os\ndef refuse(*_): raise OSError\nos.memfd_create = refuse\n"
    project.write("main.py", "import multiprocessing as context\n" + refusal * (not memfd) + SUM)
    (project.folder / "tmp").mkdir()
    mounts = 'for d in /dev/shm "$TMPDIR"; do mount -t tmpfs -o size=1m x "$d" || exit; done'
    command = [*private, "sh", "-c", f'{mounts}; exec "$@"', "sh", sys.executable]
    env = {"TMPDIR": str(project.folder / "tmp")}
    result = execute([*command, *under(method), "main.py"], project.folder, env=env)
    assert result.lines == ["[3000000, 3000001]"]


@posix_only
def test_any_number_of_descriptors_works_or_says_so(project, method):
    result = project.by(method, read_program("any_number_descriptors_works"))
    assert result.lines == ["['100000', 'few']"] * 2 + ["[]"]


FULL = "OSError(22, '[WinError 1455] The paging file is too small', None, 1455)"
STARTS = {
    "pool": "with context.Pool(2) as pool: pool.apply(work)",
    "executor": "ProcessPoolExecutor(2, context).submit(work).result()",
    "process": "p = context.Process(target=work); p.start(); p.join(); exit(p.exitcode)",
    "loader": "import torch; [*torch.utils.data.DataLoader([1], num_workers=2, collate_fn=work)]",
}
HEAVY = read_program("heavy")


def assert_advice(result):
    assert result.status == 1
    last = result.err.rpartition("Traceback (most recent call last)")[2]
    for part in ("1455", "Each worker is charged 40 MB", "fewer workers", "page file"):
        assert part in last, result.err
    unchained = result.err.count("Traceback") - result.err.count("The above exception")
    assert unchained <= 1, result.err


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.slow
def test_full_page_file_in_a_workers_import(project, start):
    if start == "loader":
        pytest.importorskip("torch")
    project.write("site-packages/big.py", f"import os\nif os.path.exists('full'): raise {FULL}")
    text = f"{HEAVY}import big\nopen('full', 'w').close()\n{STARTS[start]}"
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    assert_advice(project.by("spawn", text, env=env))


@pytest.mark.slow
def test_a_loader_that_is_asked_late_and_often_still_gives_the_advice(project):
    pytest.importorskip("torch")
    project.write("site-packages/big.py", f"import os\nif os.path.exists('full'): raise {FULL}")
    result = project.by(
        "spawn",
        read_program("loader_asked_late_often"),
        env={"PYTHONPATH": str(project.folder / "site-packages")},
    )
    assert result.lines == ["NotCarriedError True"] * 2


@windows_only
def test_full_page_file_as_a_process_is_created(project):
    refusal = f"import _winapi\ndef refuse(*_): raise {FULL}\n_winapi.CreateProcess = refuse\n"
    assert_advice(project.by("spawn", HEAVY + refusal + STARTS["pool"]))


@posix_only
def test_a_lock_that_a_daemon_thread_drops_at_exit_is_not_reported_as_leaked(project):
    """A queue's feeder does that. Here it is held up between the two steps of the clean-up."""
    result = project.by("spawn", read_program("lock_daemon_thread_drops"))
    assert result.lines == ["True"]


@linux_only
def test_nothing_has_a_name_or_listens(project, method):
    (project.folder / "tmp").mkdir()
    result = project.by(
        method,
        read_program("nothing_has_name_listens"),
        env={"TMPDIR": str(project.folder / "tmp")},
    )
    assert result.lines == ["[] []", "{(0, '0o600')}"]


def test_threads_start_workers_while_another_changes_the_globals(project, way):
    result = project.by(way, read_program("threads_start_workers_while"))
    assert result.lines == ["True True"]


@pytest.mark.variation
@posix_only  # Wine's figures for memory mean little.
def test_pools_leave_nothing_behind(project, method):
    """docs/testing.md has the commands for a thousand, and for DataLoader epochs."""
    result = project.python(*under(method), ROOT / "tests/support/endurance.py", "pools", "20")
    assert result.status == 0, result.out + result.err
