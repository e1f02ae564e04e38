"""From Python 3.14 on Linux, a start is a real fork whenever that is safe."""

import sys
import textwrap

import pytest
from harness import RUN, require

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or sys.version_info < (3, 14), reason="fork is the default, or absent"
)

PROGRAM = """
import multiprocessing as mp, os, socket, sys, threading, time, traceback
{top}

def work():
    {work}
    with count.get_lock():
        count.value += 1
    callers = [frame.name for frame in traceback.extract_stack()]
    return "snapshot" if "spawn_main" in callers else "fork"

def start():
    with mp.Pool(2) as pool:
        print(pool.apply(work), count.value)

if __name__ == "__main__":
    count = mp.Value("i")
    {before}
    start()
"""


def run(project, top="", before="pass", work="pass", *options):
    project.write("main.py", PROGRAM.format(top=textwrap.dedent(top), before=before, work=work))
    return project.python("-W", "error::DeprecationWarning", *RUN, *options, "main.py")


SAFE = {
    "nothing": "pass",
    "log": "log = open('run.log', 'a')",
    "pipes": "ends = mp.Pipe(), os.pipe()",
    "listener": "server = socket.create_server(('127.0.0.1', 0))",
    "feeder": "queue = mp.Queue(); queue.put(1)",
    "manager": "manager = mp.Manager(); table = manager.dict(a=1)",
    "idle pool": "other = mp.Pool(1); other.apply(int)",
    "idle executor": "from concurrent import futures as f; e = f.ProcessPoolExecutor(1)"
    "; e.submit(int).result()",
    "openblas": "import numpy; numpy.ones((300, 300)) @ numpy.ones((300, 300))",
    "progress bar": "import io, tqdm; bar = tqdm.tqdm(file=io.StringIO()); time.sleep(0.1)",
}


@pytest.mark.parametrize("name", SAFE)
def test_forks(project, name):
    require(*(package for package in ("numpy", "tqdm") if package in SAFE[name]))
    assert run(project, before=SAFE[name]).lines == ["fork 1"]


UNSAFE = {
    "thread": "threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
    "busy pool": "other = mp.Pool(1); other.apply_async(time.sleep, [60], callback=print)",
    "reader": "source = open(__file__)",
    "connection": "server = socket.create_server(('127.0.0.1', 0))"
    "; client = socket.create_connection(server.getsockname())",
    "event loop": "import select; poller = select.epoll()",
    "native thread": "import ctypes as c; libc = c.CDLL(None)"
    "; libc.pthread_create(c.byref(c.c_ulong()), None, libc.pause, None)",
}


@pytest.mark.parametrize("name", UNSAFE)
def test_takes_a_snapshot(project, name):
    assert run(project, before=UNSAFE[name]).lines == ["snapshot 1"]


def test_each_start_is_decided_anew_and_verbose_says_why(project):
    result = run(
        project, "", "start(); f = open(__file__); start(); f.close()", "pass", "--verbose"
    )
    assert result.out.splitlines() == ["fork 1", "snapshot 2", "fork 3"], result.err
    assert result.err.count("started by real fork") == 4
    assert result.err.count(f"not by real fork, since {project.folder / 'main.py'} is open") == 2


def test_lock_that_another_thread_holds_does_not_hang_a_worker(project):
    top = """
        def hold():
            with lock:
                held.set()
                time.sleep(60)
        lock, held = threading.Lock(), threading.Event()
    """
    before = "threading.Thread(target=hold, daemon=True).start(); held.wait()"
    assert run(project, top, before, "assert lock.acquire(timeout=20)").lines == ["snapshot 1"]


def test_each_worker_has_its_own_position_in_a_file_of_the_top_level(project):
    work = "assert source.read().startswith('import')"
    result = run(project, "source = open(__file__)", "start()", work)
    assert result.lines == ["snapshot 1", "snapshot 2"]


def test_looking_at_a_socket_leaves_it_blocking(project):
    before = "a, b = socket.socketpair(); socket.setdefaulttimeout(5)"
    assert run(project, "", before, "assert os.get_blocking(a.fileno())").lines == ["fork 1"]


def test_forked_worker_shows_warnings(project):
    work = "import warnings; assert all(f[2] != (Warning,) for f in warnings.filters)"
    assert run(project, work=work).lines == ["fork 1"]


def test_worker_can_use_openmp_after_its_parent_has(project):
    require("torch")
    product = "torch.ones(2000, 2000).exp().sum()"
    result = run(project, "import torch", f"torch.set_num_threads(2); {product}", product)
    assert result.lines == ["snapshot 1"]
