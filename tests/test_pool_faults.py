"""A pool outlives its workers, wherever they die, and gives up on those that cannot start."""

import pytest
from harness import WINDOWS, linux_only, posix_only

KILLED = "exited with code" if WINDOWS else "SIGKILL (signal 9)"
HEAD = """
import os, psutil, sys, threading, time
from concurrent.futures import ProcessPoolExecutor
import spawnsafe
def die(*_):
    psutil.Process().kill()
def outcome(wait, *args):
    try:
        return wait(*args)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
def touch(name):
    open(name, "w").close()
"""


def run(project, way, text, body):
    """Run `text`, and `body` under the main guard."""
    indented = "".join(f"    {line.removeprefix(' ' * 8)}\n" for line in body.splitlines())
    return project.by(way, f"{HEAD}{text}\nif __name__ == '__main__':\n{indented}")


def test_map_raises_at_once_and_the_pool_goes_on(project, way):
    result = run(
        project,
        way,
        "def work(n): return die() if n == 0 else wait_for('go') or n",
        """
        pool = context.Pool(2)
        print(outcome(pool.map, work, range(4), 1))
        touch("go")
        items = pool.imap(work, [1, 0, 2])
        print([str(outcome(next, items))[:15] for _ in range(3)])
        pool.close()
        pool.join()
        """,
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
        f"""
        pool = context.Pool(2)
        for first in (0, 2):
            workers = list(map(psutil.Process, pool.map(meet, [first, first + 1], 1)))
            time.sleep(0.1)
            for worker in workers:
                worker.kill()
        {ending}
        pool.join()
        print("ended")
        """,
    )
    assert result.lines == ["ended"]


@posix_only
def test_death_in_the_middle_of_a_message_fails_only_that_task(project, way):
    result = run(
        project,
        way,
        """
def die_halfway(name):
    from multiprocessing.connection import Connection
    stock = getattr(Connection, name)
    def half(self, content):
        if (content if name == "_recv" else len(content)) < 100_000:
            return stock(self, content)
        stock(self, 70_000 if name == "_recv" else content[:70_000])
        die()
    setattr(Connection, name, half)
""",
        """
        with context.Pool(1) as pool:
            for name, task in (("_recv", (len, [bytes(10**6)])), ("_send", (bytes, [10**6]))):
                pool.apply(die_halfway, [name])
                lost = pool.apply_async(*task)
                rest = [pool.apply_async(len, [bytes(n * 5000)]) for n in range(1, 20)]
                print(outcome(lost.get), sum(each.get() for each in rest))
        with ProcessPoolExecutor(1, context) as executor:
            executor.submit(die_halfway, "_send").result()
            print(outcome(executor.submit(bytes, 10**6).result))
        """,
    )
    received, sent, broken = result.lines
    assert "while it received this task" in received
    assert "while it sent this task's result" in sent
    assert received.endswith(" 950000")
    assert sent.endswith(" 950000")
    assert broken.startswith("BrokenProcessPool")
    assert KILLED in broken


def test_workers_killed_at_random_lose_at_most_a_task_each(project, method):
    result = run(
        project,
        method,
        "def work(n, data):\n    with open('runs', 'a') as f: f.write(f'{n} ')\n    return n, data",
        """
        import random
        dice, kills, lost, count = random.Random(1), 0, 0, 0
        with context.Pool(3) as pool:
            while kills < 12:
                sizes = [dice.choice((0, 10, 3000, 200_000)) for _ in range(60)]
                tasks = [(count + n, bytes(size)) for n, size in enumerate(sizes)]
                count += len(tasks)
                results = [pool.apply_async(work, task) for task in tasks]
                answer = outcome(results[dice.randrange(30)].get, 60)
                victim = dice.choice(context.active_children())
                if psutil.Process(victim.pid).cwd() and os.path.exists("runs"):
                    kills += 1
                    victim.kill()
                for task, each in zip(tasks, results):
                    answer = outcome(each.get, 60)
                    assert answer == task or answer.startswith("WorkerLostError"), answer
                    lost += answer != task
                pool.map(time.sleep, [0.1] * 3, 1)
        runs = open("runs").read().split()
        print(lost <= kills, len(runs) == len(set(runs)) >= count - lost or os.name == "nt")
        """,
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
        """
        pool = context.Pool(2, load)
        print(outcome(pool.map, len, [bytes(100_000)] * 9), outcome(next, pool.imap(abs, [1])))
        pool.close()
        pool.join()
        with context.Pool(1, load) as pool:
            pool.apply(abs, [1])
        """,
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


def test_initializer_that_fails_only_sometimes_works_as_under_fork(project, way):
    result = run(
        project,
        way,
        """
def second_time():
    if not os.path.exists("tried"):
        touch("tried")
        raise OSError("busy")
def only_one():
    os.mkdir("taken")
""",
        """
        for pool in (context.Pool(1, second_time), context.Pool(2, only_one)):
            print(sum(pool.map(abs, range(5))), len(pool.map(time.sleep, [0.3] * 3)))
            pool.close()
            pool.join()
        """,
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
    result = run(
        project,
        method,
        "",
        """
        def capture():
            if os.path.exists("broken"):
                raise OSError("no more")
        spawnsafe.register_adapter("os", capture, id)
        with context.Pool(1, maxtasksperchild=1) as pool:
            pool.apply(touch, ["broken"])
            print(outcome(pool.apply, abs, [1]))
        if sys.version_info >= (3, 11):
            os.remove("broken")
            with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as executor:
                futures = [executor.submit(touch, "broken"), executor.submit(abs, 1)]
                assert "OSError: no more" in outcome(futures[1].result)
        """,
    )
    assert (result.status, result.out) == (0, "OSError: no more\n"), result.err


def test_stock_spawn_without_a_guard_raises_instead_of_starting_workers_for_ever(project):
    result = project.by("stock_spawn", "with context.Pool(1) as pool:\n    pool.map(abs, [1])")
    assert result.status == 1
    assert "WorkerLostError: Worker process" in result.err.rpartition("Traceback")[2]


def test_lost_task_that_nobody_waits_for_is_printed(project):
    result = run(
        project,
        "spawn",
        "",
        """
        pool = context.Pool(1)
        pool.apply_async(die)
        pool.apply_async(die, error_callback=lambda error: print(type(error).__name__))
        pool.close()
        pool.join()
        """,
    )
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
    result = run(
        project,
        way,
        "",
        """
        for _ in range(3):
            with context.Pool(2) as pool:
                next(pool.imap_unordered(bytes, (bytes(3_000_000) for _ in range(1000))))
        print("ended")
        """,
    )
    assert result.lines == ["ended"]


def test_subclasses_and_other_packages_are_guarded_too(project):
    pytest.importorskip("multiprocess")
    result = run(
        project,
        "spawn",
        """
import multiprocess, multiprocessing.pool
class Parental(context.Process):
    daemon = property(lambda self: False, lambda self, value: None)
class Nested(multiprocessing.pool.Pool):
    def Process(self, _context, *args, **kwargs):
        return Parental(*args, **kwargs)
""",
        """
        for make in (Nested, multiprocess.Pool):
            with make(1) as pool:
                print(outcome(pool.apply, os._exit, [1])[:15], pool.apply(abs, [-1]))
        """,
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
        """
        process = context.Process(target=len, args=(bytes(10**7),))
        process.start()
        process.join()
        print(process.exitcode)
        """,
    )
    assert result.lines == ["3"]


def test_pool_that_is_ended_with_tasks_pending_can_be_collected(project):
    result = run(
        project,
        "spawn",
        "import gc, weakref",
        """
        with context.Pool(1) as pool:
            pool.apply_async(time.sleep, [600])
        pool = weakref.ref(pool)
        gc.collect()
        print(pool())
        """,
    )
    assert result.lines == ["None"]


@linux_only
def test_real_fork_does_not_inherit_a_half_done_import_of_ours(project):
    """The feeder thread imports the code for messages, slowly, as the main thread forks."""
    result = run(
        project,
        "fork",
        """
class Slow:
    def find_spec(self, name, *_):
        if name.endswith("builtin_types") and threading.current_thread().daemon:
            touch("importing")
            time.sleep(0.5)
""",
        """
        queue = context.Queue()
        context.Process(target=int).start()
        sys.meta_path.insert(0, Slow())
        queue.put(len)
        wait_for("importing")
        context.Process(target=queue.put, args=[range(3)]).start()
        print({queue.get(timeout=60), queue.get(timeout=60)} == {len, range(3)})
        """,
    )
    assert result.lines == ["True"]


@posix_only
def test_loader_names_the_signal_of_a_worker_from_the_template(project):
    pytest.importorskip("torch")
    result = run(
        project,
        "forkserver",
        """
import torch
def die_while_sending(_rows):
    threading.Timer(0.5, die).start()
    return bytes(10**7)
""",
        """
        for collate in (die, die_while_sending):
            batches = iter(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=collate))
            context.active_children()[0].join() if context.active_children() else None
            try:
                next(batches)
            except RuntimeError as error:
                print("unexpectedly" in str(error), "SIGKILL" in str(error.__cause__))
        """,
    )
    assert result.lines == ["True True"] * 2
