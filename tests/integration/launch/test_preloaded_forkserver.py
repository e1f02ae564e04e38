"""With the fork server, a pool's snapshot is loaded once, unless that would make workers share."""

from harness import ends, linux_only, programs_beside

read_program = programs_beside(__file__)

pytestmark = linux_only

POOL = read_program("pool")
KIT = read_program("kit")
OWN_COPIES = "{5001} 3"


def run(project, text):
    project.write("site-packages/kit.py", KIT)
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    return project.run(POOL + text, "forkserver", env=env).lines


def test_workers_are_forked_from_one_process_that_has_loaded_the_snapshot(project):
    text = "extra = int\n(parent,), _ = run()\nprint(parent != forkserver())\nprint(parent)"
    *lines, parent = run(project, text)
    assert lines == [OWN_COPIES, "True"]
    assert ends(int(parent))


def test_each_worker_runs_the_users_hooks(project):
    text = read_program("each_worker_runs_users")
    assert run(project, text) == [OWN_COPIES, "(True, True, True)"]


def test_file_that_loading_opens_is_not_shared(project):
    text = "file = kit.Opens()\nextra = lambda: file.read(9)\nprint(len(set(run()[1])))"
    assert run(project, text) == [OWN_COPIES, "1"]


def test_thread_that_loading_starts_runs_in_each_worker(project):
    text = "thread = kit.Starts()\nextra = lambda: thread.is_alive()\nprint(run()[1])"
    assert run(project, text) == [OWN_COPIES, "(True, True, True)"]


def test_pipe_that_the_workers_close_reaches_its_end(project):
    text = read_program("pipe_workers_close_reaches")
    assert run(project, "extra = int\n" + text) == ["True"]
