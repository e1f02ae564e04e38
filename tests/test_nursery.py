"""With the template, a pool's snapshot is loaded once, unless that would make workers share."""

from harness import ends, linux_only

pytestmark = linux_only

POOL = """
import multiprocessing as mp, os, posix, random, select, kit
rows = [{"name": [number]} for number in range(5_000)]  # Too few, if they were pickled.
def report(answers, barrier):
    rows.append(None)
    answers.put((posix.getppid(), len(rows), random.random(), extra()))
    barrier.wait()
def run():
    answers = mp.SimpleQueue()
    with mp.Pool(3, report, (answers, mp.Barrier(3))):
        parents, lengths, draws, extras = zip(*[answers.get() for _ in range(3)])
    print(set(lengths), len(set(draws)))
    return set(parents), extras
def template():
    answers = mp.SimpleQueue()
    mp.Process(target=lambda: answers.put(posix.getppid())).start()
    return answers.get()
"""
KIT = """
import os, threading, time
class Opens:
    __del__ = lambda self: None  # A finaliser makes a snapshot use its hooks.
    def __reduce__(self):
        return open, (os.__file__, "rb", 0)
class Starts(Opens):
    def __reduce__(self):
        return start, ()
def start():
    thread = threading.Thread(target=time.sleep, args=(99,), daemon=True)
    thread.start()
    return thread
"""
OWN_COPIES = "{5001} 3"


def run(project, text):
    project.write("site-packages/kit.py", KIT)
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    return project.run(POOL + text, "forkserver", env=env).lines


def test_workers_are_forked_from_one_process_that_has_loaded_the_snapshot(project):
    text = "extra = int\n(parent,), _ = run()\nprint(parent != template())\nprint(parent)"
    *lines, parent = run(project, text)
    assert lines == [OWN_COPIES, "True"]
    assert ends(int(parent))


def test_each_worker_runs_the_users_hooks(project):
    text = """
class Source:
    def __init__(self):
        self.handle = os.getpid()
    def __getstate__(self):
        return 1
    def __setstate__(self, _):
        self.__init__()
source = Source()
extra = lambda: source.handle == os.getpid()
print(run()[1])
"""
    assert run(project, text) == [OWN_COPIES, "(True, True, True)"]


def test_file_that_loading_opens_is_not_shared(project):
    text = "file = kit.Opens()\nextra = lambda: file.read(9)\nprint(len(set(run()[1])))"
    assert run(project, text) == [OWN_COPIES, "1"]


def test_thread_that_loading_starts_runs_in_each_worker(project):
    text = "thread = kit.Starts()\nextra = lambda: thread.is_alive()\nprint(run()[1])"
    assert run(project, text) == [OWN_COPIES, "(True, True, True)"]


def test_pipe_that_the_workers_close_reaches_its_end(project):
    text = """
ours, theirs = mp.Pipe()
with mp.Pool(2, lambda *_: theirs.close(), (rows,)):
    theirs.close()
    print(ours.poll(60))
"""
    assert run(project, "extra = int" + text) == ["True"]
