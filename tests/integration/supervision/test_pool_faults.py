"""A pool outlives its workers, wherever they die, and gives up on those that cannot start."""

import textwrap

import pytest
from harness import WINDOWS, linux_only, posix_only, programs_beside

read_program = programs_beside(__file__)

KILLED = "exited with code" if WINDOWS else "SIGKILL (signal 9)"
HEAD = read_program("head")


def run(project, way, text, body):
    """Run `text`, and `body` under the main guard."""
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    return project.by(way, f"{HEAD}{text}\nif __name__ == '__main__':\n{indented}")


def test_map_raises_at_once_and_the_pool_goes_on(project, way):
    result = run(
        project,
        way,
        "def work(n): return die() if n == 0 else wait_for('go') or n",
        read_program("map_raises_once_pool"),
    )
    lost, rest = result.lines
    assert lost.startswith("WorkerLostError: Worker process ")
    assert KILLED in lost
    assert WINDOWS or "memory" in lost
    assert rest == "['1', 'WorkerLostError', '2']"


@pytest.mark.parametrize("ending", ["pool.terminate()", "pool.close()"])
def test_idle_workers_that_are_killed_cost_no_task(project, way, ending):
    """One of them holds the lock of the queue."""
    result = run(
        project,
        way,
        "def meet(n): touch(f'{n}'); wait_for(f'{n ^ 1}'); return os.getpid()",
        read_program("idle_workers_killed_cost", ending=ending),
    )
    assert result.lines == ["ended"]


@posix_only
def test_death_in_the_middle_of_a_message_fails_only_that_task(project, way):
    result = run(
        project,
        way,
        read_program("death_middle_message_fails"),
        read_program("death_middle_message_fails_2"),
    )
    received, sent, broken = result.lines
    assert "while it received this task" in received
    assert "while it sent this task's result" in sent
    assert received.endswith(" 950000")
    assert sent.endswith(" 950000")
    assert broken.startswith("BrokenProcessPool")
    assert KILLED in broken


@pytest.mark.slow
def test_workers_killed_at_random_lose_at_most_a_task_each(project, method):
    result = run(
        project,
        method,
        "def work(n, data):\n    with open('runs', 'a') as f: f.write(f'{n} ')\n    return n, data",
        read_program("workers_killed_random_lose"),
    )
    assert (result.status, result.out) == (0, "True True\n"), result.err


@posix_only
def test_death_is_seen_although_a_grandchild_holds_the_pipes(project, way):
    result = run(
        project,
        way,
        "def work():\n    if os.fork() == 0:\n        wait_for('go'); os._exit(0)\n    die()",
        """
        with context.Pool(1) as pool:
            print(KILLED in outcome(pool.apply, work), pool.apply(abs, [-1]))
        with ProcessPoolExecutor(1, context) as executor:
            print(KILLED in outcome(executor.submit(work).result))
        touch("go")
        """.replace("KILLED", repr(KILLED)),
    )
    assert result.lines == ["True 1", "True"]


def test_initializer_that_raises_fails_every_call_with_one_traceback(project, way):
    result = run(
        project,
        way,
        "def load(): raise FileNotFoundError('no model')",
        read_program("initializer_raises_fails_every"),
    )
    assert result.out == "FileNotFoundError: no model FileNotFoundError: no model\n"
    assert result.err.count("in load\n") == 1
    assert result.err.endswith("FileNotFoundError: no model\n")


def test_initializer_that_crashes_is_named_and_not_tried_for_ever(project, way):
    result = run(
        project,
        way,
        "def load():\n    with open('runs', 'a') as f: f.write('x')\n    os._exit(3)",
        """
        with context.Pool(1, load) as pool:
            print(outcome(pool.apply, abs, [1]), open("runs").read())
        """,
    )
    assert "exited with code 3 as it started" in result.out
    assert result.out.endswith(" xxx\n")


@pytest.mark.slow
def test_initializer_that_fails_only_sometimes_works_as_under_fork(project, way):
    result = run(
        project,
        way,
        read_program("initializer_fails_only_sometimes"),
        read_program("initializer_fails_only_sometimes_2"),
    )
    assert (result.status, result.out) == (0, "10 3\n10 3\n"), result.err
    assert "failed to start: OSError: busy" in result.err
    assert "Traceback" not in result.err


def test_executor_names_its_initializers_error(project, way):
    result = run(
        project,
        way,
        "def load(): raise FileNotFoundError('no model')",
        """
        with ProcessPoolExecutor(1, context, load) as executor:
            print(outcome(lambda: executor.submit(abs, 1).result()))
        """,
    )
    assert result.out.startswith("BrokenProcessPool")
    assert "failed to start: FileNotFoundError: no model" in result.out


def test_replacement_that_cannot_be_started_raises(project, method):
    result = run(project, method, "", read_program("replacement_cannot_be_started"))
    assert (result.status, result.out) == (0, "OSError: no more\n"), result.err


def test_stock_spawn_without_a_guard_raises_instead_of_starting_workers_for_ever(project):
    result = project.by("stock_spawn", "with context.Pool(1) as pool:\n    pool.map(abs, [1])")
    assert result.status == 1
    assert "WorkerLostError: Worker process" in result.err.rpartition("Traceback")[2]


def test_lost_task_that_nobody_waits_for_is_printed(project):
    result = run(project, "spawn", "", read_program("lost_task_nobody_waits"))
    assert (result.status, result.out) == (0, "WorkerLostError\n")
    assert result.err.count("nothing asked for its result: Worker process") == 1


def test_callback_that_raises_is_printed_and_stops_nothing(project):
    result = run(
        project,
        "spawn",
        "",
        """
        with context.Pool(1) as pool:
            print(pool.apply_async(abs, [-1], callback=lambda n: n / 0).get(), pool.apply(abs, [2]))
        """,
    )
    assert (result.status, result.out) == (0, "1 2\n")
    assert result.err.count("ZeroDivisionError") == 1


def test_terminate_returns_while_large_messages_are_under_way(project, way):
    result = run(project, way, "", read_program("terminate_returns_while_large"))
    assert result.lines == ["ended"]


def test_subclasses_and_other_packages_are_guarded_too(project):
    pytest.importorskip("multiprocess")
    result = run(
        project,
        "spawn",
        read_program("subclasses_other_packages_guarded"),
        read_program("subclasses_other_packages_guarded_2"),
    )
    assert result.lines == ["WorkerLostError 1"] * 2


def test_standard_pool_class_with_our_context_is_guarded(project):
    result = run(
        project,
        "get_context",
        "import multiprocessing.pool",
        """
        with multiprocessing.pool.Pool(1, context=context) as pool:
            print(outcome(pool.apply, die)[:15], pool.apply(lambda: 1))
        """,
    )
    assert result.lines == ["WorkerLostError 1"]


@posix_only
def test_stock_spawn_does_not_wait_to_write_to_a_worker_that_has_died(project):
    result = run(
        project,
        "stock_spawn",
        "if __name__ != '__main__': os._exit(3)",
        read_program("stock_spawn_does_not"),
    )
    assert result.lines == ["3"]


@posix_only
def test_terminate_ends_workers_that_survive_sigterm(project, way):
    text = read_program("survives_sigterm")
    result = run(project, way, text, read_program("terminate_with_survivors"))
    assert result.lines == [str([False] * 4)]


def test_pool_that_is_ended_with_tasks_pending_can_be_collected(project):
    result = run(project, "spawn", "import gc, weakref", read_program("pool_ended_tasks_pending"))
    assert result.lines == ["None"]


@linux_only
def test_real_fork_does_not_inherit_a_half_done_import_of_ours(project):
    """The feeder thread imports the code for messages, slowly, as the main thread forks."""
    result = run(
        project, "fork", read_program("real_fork_does_not"), read_program("real_fork_does_not_2")
    )
    assert result.lines == ["True"]


@linux_only
@pytest.mark.parametrize(
    ("module", "file", "name"),
    [
        # A pool's result handler imports this for an error, as a new worker replaces the sender.
        ("spawnsafe._messages.remote_exception", "remote_exception.py", "RemoteException"),
        ("pickletools", "pickletools.py", "genops"),
        ("zoneinfo", "zoneinfo/_common.py", "_tzpath"),  # A package, one of whose modules is whole.
    ],
)
def test_real_fork_repeats_an_import_that_another_thread_is_in(project, module, file, name):
    text = read_program("fork_during_import", module=module, file=file, name=name)
    result = run(project, "fork", text, "print(outcome_of_fork(look_up).split('.')[-1])")
    assert result.lines == [name]


@linux_only
def test_real_fork_keeps_a_users_module_that_another_thread_is_importing(project):
    project.write("settings.py", "EARLY = 1\nimport rest\nclass Late: pass")
    project.write("rest.py", "")
    text = read_program("fork_during_import", module="settings", file="/rest.py", name="Late")
    text += "def early(): return sys.modules['settings'].EARLY"
    assert run(project, "fork", text, "print(outcome_of_fork(early))").lines == ["1"]


@pytest.mark.slow
@posix_only
def test_loader_names_the_signal_of_a_worker_from_the_forkserver(project):
    pytest.importorskip("torch")
    result = run(
        project,
        "forkserver",
        read_program("loader_names_signal_worker"),
        read_program("loader_names_signal_worker_2"),
    )
    assert result.lines == ["True True"] * 2
