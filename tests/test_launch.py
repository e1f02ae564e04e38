"""Workers as processes: how they end, what they leave behind, and the template."""

import os
import signal
import sys

import pytest
from harness import ends, linux_only, posix_only, under, windows_only


def test_exit_codes_and_timeouts(project, method):
    result = project.run(
        """
        import multiprocessing as mp, os, sys, time
        def code(target, *args):
            process = mp.Process(target=target, args=args)
            process.start()
            if target is time.sleep:
                process.join(0.05)
                print(process.is_alive(), end=" ")
                process.terminate()
            process.join()
            code = process.exitcode
            process.close()
            return code
        print(code(sys.exit), code(sys.exit, 4), code(os._exit, 9), code(time.sleep, 100))
        """,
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
        """
        import multiprocessing as mp, pathlib
        def work():
            global log
            log = open("log.txt", "w")
            log.write("kept")
        process = mp.Process(target=work)
        process.start()
        process.join()
        print(pathlib.Path("log.txt").read_text())
        """,
        method,
    )
    assert result.lines == ["kept"]


def test_threads_start_processes_at_once(project, method):
    result = project.run(
        """
        import multiprocessing as mp
        from concurrent.futures import ThreadPoolExecutor
        def start(number):
            ours, theirs = mp.Pipe()
            process = mp.Process(target=lambda: theirs.send(number))
            process.start()
            process.join()
            return ours.recv(), process.exitcode
        print(list(ThreadPoolExecutor(4).map(start, range(8))) == [(n, 0) for n in range(8)])
        """,
        method,
    )
    assert result.lines == ["True"]


@posix_only
def test_descriptors_and_files_stay_flat(project, method):
    (project.folder / "temporary").mkdir()
    result = project.run(
        """
        import gc, multiprocessing as mp, os, psutil
        data = os.urandom(200_000)
        def lap():
            with mp.Pool(2) as pool:
                pool.apply(lambda: len(data))
            del pool
            gc.collect()
            me = psutil.Process()
            return me.num_fds(), len(me.children())
        lap()
        print(len({lap() for _ in range(5)}), os.listdir("temporary"))
        """,
        method,
        env={"TMPDIR": str(project.folder / "temporary")},
    )
    assert result.lines == ["1 []"]


@linux_only
def test_workers_share_the_arena(project, method):
    """A large array is mapped, so a worker that only reads it has no copy of its own."""
    pytest.importorskip("numpy")
    result = project.run(
        """
        import multiprocessing as mp, numpy
        array = numpy.ones(20_000_000)
        def work():
            total = int(array.sum())
            status = dict(line.split(":") for line in open("/proc/self/status"))
            return total, int(status["RssAnon"].split()[0]) * 1024 < array.nbytes / 2
        with mp.Pool(1) as pool:
            print(pool.apply(work))
        """,
        method,
    )
    assert result.lines == ["(20000000, True)"]


TEMPLATE = """
import multiprocessing as mp, os, posix, signal, time, kit
def ask(function):
    with mp.Pool(1) as pool:
        return pool.apply(function)
def imported_in():
    return kit.IMPORTED_IN[0]
"""


def with_kit(project, text, extra=""):
    project.write("site-packages/kit.py", f"import os\nIMPORTED_IN = [os.getpid()]\n{extra}")
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    return project.run(TEMPLATE + text, "forkserver", env=env)


@posix_only
def test_template_imports_once_until_a_variable_read_at_import_changes(project):
    text = """
first = ask(imported_in)
os.environ["OTHER"] = "1"
print(first == ask(imported_in) == ask(posix.getppid) != os.getpid())
with mp.Pool(1) as old:
    os.environ["OMP_NUM_THREADS"] = "7"
    print(ask(imported_in) != first, old.apply(imported_in) == first)
"""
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
def test_killed_template_is_replaced(project):
    text = """
first = ask(imported_in)
os.kill(first, signal.SIGKILL)
print([ask(imported_in) != first for _ in range(2)])
"""
    assert with_kit(project, text).lines == ["[True, True]"]


@posix_only
def test_template_ends_with_its_parent(project):
    text = "import multiprocessing as mp, posix, time\n"
    text += "with mp.Pool(1) as pool: print(pool.apply(posix.getppid), flush=True)\ntime.sleep(100)"
    with project.started(text, "forkserver") as process:
        template = int(process.stdout.readline())
        assert template != process.pid
        os.kill(process.pid, signal.SIGKILL)
        assert ends(template)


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
    result = project.run(
        """
        import ctypes, multiprocessing as mp
        kernel = ctypes.windll.kernel32
        kernel.FreeConsole()
        def look():
            import ctypes
            print(ctypes.windll.user32.IsWindowVisible(ctypes.windll.kernel32.GetConsoleWindow()))
        process = mp.Process(target=look)
        process.start()
        process.join()
        """
    )
    assert result.lines == ["0"]


@posix_only
def test_small_number_that_is_no_descriptor_does_not_rule_out_the_template(project):
    text = """
import tempfile
def save(text):
    number, path = tempfile.mkstemp()
    with os.fdopen(number, "w") as file:
        file.write(text)
SIZES = list(range(3, 20))
print(ask(lambda: SIZES and imported_in()) == ask(imported_in))
"""
    assert with_kit(project, text).lines == ["True"]


def test_workers_import_at_the_same_time(project):
    """Each waits, inside an import, for all the others to get there. There are more than cores."""
    project.write(
        "site-packages/meeting.py",
        """
        import os, pathlib, time
        if os.path.isdir("room"):
            pathlib.Path("room", str(os.getpid())).touch()
            while len(os.listdir("room")) < 4:
                time.sleep(0.02)
        """,
    )
    text = """
        import multiprocessing as mp, os, meeting
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.mkdir("room")
        with mp.Pool(4, id, [os.urandom(3_000_000)]) as pool:
            print(pool.apply(abs, [-1]))
        """
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    assert project.run(text, env=env).lines == ["1"]


def test_worker_imports_none_of_what_takes_a_snapshot(project):
    text = """
        import multiprocessing as mp, sys
        with mp.Pool(1) as pool:
            print(*pool.apply(eval, ["list(__import__('sys').modules)"]), sep="\\n")
        """
    modules = set(project.run(text).lines)
    assert "spawnsafe._launch.worker" in modules
    assert not modules & {"spawnsafe._snapshot.capture", "spawnsafe._pickling.pickler"}


@posix_only
def test_template_is_replaced_when_a_library_is_reloaded(project):
    text = """
import importlib, pathlib
print(ask(lambda: kit.version()))
pathlib.Path(kit.__file__).write_text("def version(): return 'second edition'")
importlib.reload(kit)
print(ask(lambda: kit.version()))
"""
    assert with_kit(project, text, "def version(): return 1").lines == ["1", "second edition"]


@posix_only
def test_template_that_served_a_pool_serves_a_worker_with_workers_of_its_own(project):
    text = """
def outer():
    kit.raise_level()
    print(ask(lambda: kit.level), flush=True)
print(ask(lambda: kit.level), flush=True)
mp.Process(target=outer).start()
"""
    kit = "level = 0\ndef raise_level():\n    global level\n    level += 1"
    assert with_kit(project, text, kit).lines == ["0", "1"]


@pytest.mark.parametrize("context", ["mp", "spawnsafe.get_context()"])
def test_pools_supervisor_sleeps_through_results_and_still_does_its_work(project, context):
    result = project.run(
        f"""
        import multiprocessing as mp, multiprocessing.pool, os, spawnsafe
        rounds, stock = [], mp.pool.Pool._maintain_pool
        def maintain(*args):
            # It rightly stays awake from a worker's last moments until that can be reaped.
            if not mp.connection.wait([worker.sentinel for worker in args[3]], 0):
                rounds.append(1)
            stock(*args)
        mp.pool.Pool._maintain_pool = staticmethod(maintain)
        pool = {context}.Pool(1, maxtasksperchild=500)
        results = pool.imap(lambda _: os.getpid(), range(1000))
        pool.close()
        pool.join()
        print(len(set(results)), len(rounds) < 50)
        """
    )
    assert result.lines == ["2 True"]


def test_snapshot_keeps_no_local_variable_alive(project):
    result = project.run(
        """
        import gc, multiprocessing, weakref
        class Large:
            pass
        def start():
            large = Large()
            multiprocessing.Process(target=int).start()
            return weakref.ref(large)
        gc.disable()
        print(start()())
        """
    )
    assert result.lines == ["None"]
