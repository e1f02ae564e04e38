"""With little memory, disk or descriptors, a start falls back or fails clearly. It is private."""

import shutil
import subprocess
import sys

import pytest
from harness import ROOT, execute, linux_only, posix_only, under, windows_only

SUM = """
import numpy as np
data = np.ones(3_000_000)
with context.Pool(2) as pool:
    print(pool.map(lambda n: int(data.sum()) + n, [0, 1]))
"""


@posix_only
def test_file_size_limit(project, method):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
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
    result = project.by(
        method,
        """
        import gc, os, psutil, resource
        from concurrent.futures import ProcessPoolExecutor
        data = bytes(100_000)
        def use_pool():
            with context.Pool(2) as pool:
                return pool.apply(lambda: len(data))
        def use_executor():
            with ProcessPoolExecutor(2, context) as executor:
                return executor.submit(lambda: len(data)).result()
        use_pool(), use_executor()
        usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        for use in (use_pool, use_executor):
            seen = set()
            for spare in range(1, 40, 2):
                gc.collect()
                limit = psutil.Process().num_fds() + spare
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
                try:
                    seen.add(str(use()))
                    break
                except Exception as error:
                    seen.add("few" if "open files" in str(error) else repr(error))
                finally:
                    resource.setrlimit(resource.RLIMIT_NOFILE, (usual, most))
            print(sorted(seen))
        print(context.active_children())
        """,
    )
    assert result.lines == ["['100000', 'few']"] * 2 + ["[]"]


FULL = "OSError(22, '[WinError 1455] The paging file is too small', None, 1455)"
STARTS = {
    "pool": "with context.Pool(2) as pool: pool.apply(work)",
    "executor": "ProcessPoolExecutor(2, context).submit(work).result()",
    "process": "p = context.Process(target=work); p.start(); p.join(); exit(p.exitcode)",
    "loader": "import torch; [*torch.utils.data.DataLoader([1], num_workers=2, collate_fn=work)]",
}
HEAVY = """
import numpy as np
from concurrent.futures import ProcessPoolExecutor
data = np.ones(5_000_000)
def work(_=None):
    return data.sum()
"""


def assert_advice(result):
    assert result.status == 1
    last = result.err.rpartition("Traceback (most recent call last)")[2]
    for part in ("1455", "Each worker is charged 40 MB", "fewer workers", "page file"):
        assert part in last, result.err
    unchained = result.err.count("Traceback") - result.err.count("The above exception")
    assert unchained <= 1, result.err


@pytest.mark.parametrize("start", STARTS)
def test_full_page_file_in_a_workers_import(project, start):
    if start == "loader":
        pytest.importorskip("torch")
    project.write("site-packages/big.py", f"import os\nif os.path.exists('full'): raise {FULL}")
    text = f"{HEAVY}import big\nopen('full', 'w').close()\n{STARTS[start]}"
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    assert_advice(project.by("spawn", text, env=env))


def test_a_loader_that_is_asked_late_and_often_still_gives_the_advice(project):
    pytest.importorskip("torch")
    project.write("site-packages/big.py", f"import os\nif os.path.exists('full'): raise {FULL}")
    result = project.by(
        "spawn",
        """
        import big, time, torch
        open("full", "w").close()
        batches = iter(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=lambda _: big))
        while batches._worker_result_queue.empty():
            time.sleep(0.1)
        time.sleep(0.5)
        for _ in range(2):
            try:
                next(batches)
            except RuntimeError as error:
                print(type(error).__name__, "page file" in str(error))
        """,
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
    result = project.by(
        "spawn",
        """
        import threading, time
        locks, halfway = [context.Lock()], threading.Event()
        child = context.Process(target=len, args=([context.Lock()],))
        child.start(), child.join()
        from multiprocessing import resource_tracker
        stock = resource_tracker.unregister
        def slowly(*args):
            if threading.current_thread().daemon:
                halfway.set(), time.sleep(0.1)
            stock(*args)
        resource_tracker.unregister = slowly
        threading.Thread(target=locks.clear, daemon=True).start()
        print(halfway.wait(60))
        """,
    )
    assert result.lines == ["True"]


@linux_only
def test_nothing_has_a_name_or_listens(project, method):
    (project.folder / "tmp").mkdir()
    result = project.by(
        method,
        """
        import os, psutil
        secret = os.urandom(2_000_000)
        with context.Pool(2) as pool:
            pool.map(lambda _: len(secret), [0, 1])
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            sockets = [each for member in family for each in member.net_connections("all")]
            links = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
            files = [os.stat(link) for link in links if "spawnsafe" in os.path.realpath(link)]
            print([each for each in sockets if each.laddr], os.listdir(os.environ["TMPDIR"]))
            print({(file.st_nlink, oct(file.st_mode & 0o777)) for file in files})
        """,
        env={"TMPDIR": str(project.folder / "tmp")},
    )
    assert result.lines == ["[] []", "{(0, '0o600')}"]


def test_threads_start_workers_while_another_changes_the_globals(project, way):
    result = project.by(
        way,
        """
        import itertools, os, sys, threading, time
        table, rows, members = {}, [], set()
        def work(tag, queue=None):
            answer = tag, len(table) + len(rows) + len(members) >= 0
            return queue.put(answer) if queue else answer
        def churn():
            for n in itertools.count():
                table[n], globals()[f"g{n}"] = [n], type("Made", (), {})
                rows.append({"n": n}), members.add(n)
                if n >= 300:
                    del table[n - 300], globals()[f"g{n - 300}"], rows[0]
                    members.remove(n - 300)
                time.sleep(0.0002)
        def start(tag):
            queue = context.Queue()
            process = context.Process(target=work, args=(tag, queue))
            process.start()
            with context.Pool(1) as pool:
                found = {pool.apply(work, [tag]), queue.get()}
            process.join()
            answers.append((*found, process.exitcode))
        if __name__ == "__main__":
            sys.setswitchinterval(1e-4)
            answers = []
            threading.Thread(target=churn, daemon=True).start()
            threads = [threading.Thread(target=start, args=(n,)) for n in range(6)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
            is_right = sorted(answers) == [((n, True), 0) for n in range(6)]
            print(is_right, sys.getswitchinterval() < 1)
        """,
    )
    assert result.lines == ["True True"]


@posix_only  # Wine's figures for memory mean little.
def test_pools_leave_nothing_behind(project, method):
    """docs/testing.md has the commands for a thousand, and for DataLoader epochs."""
    result = project.python(*under(method), ROOT / "tests/support/endurance.py", "pools", "20")
    assert result.status == 0, result.out + result.err
