"""`get_context()` serves pools, executors, queues and DataLoaders with nothing patched."""

import collections
import multiprocessing.context
import multiprocessing.pool
from concurrent.futures import ProcessPoolExecutor

import pytest
from harness import programs_beside

import spawnsafe

read_program = programs_beside(__file__)

TABLE = {}


@pytest.fixture
def context(method):
    return spawnsafe.get_context(method)


def test_is_a_real_context(context, method):
    assert isinstance(context, multiprocessing.context.BaseContext)
    assert context.get_start_method() == method
    assert context.get_context() is context


@pytest.mark.slow
def test_pool_in_a_test_module(context, monkeypatch):
    """This module is pytest's to load, with rewritten asserts, and monkeypatch is active."""
    monkeypatch.setitem(TABLE, "a", 1)
    monkeypatch.setattr("getpass.getuser", lambda: "robot")
    Row = collections.namedtuple("Line", "value user")

    def work(key):
        import getpass

        assert key in TABLE
        return Row(TABLE[key], getpass.getuser())

    with context.Pool(2) as pool:
        (row,) = pool.map(work, ["a"])
        with pytest.raises(AssertionError, match="'b' in"):
            pool.apply(work, ("b",))
    assert (type(row), row) == (Row, (1, "robot"))


@pytest.mark.slow
def test_executor_takes_lambdas_and_reports_what_it_cannot_send(context):
    factor = 3
    with ProcessPoolExecutor(2, mp_context=context) as executor:
        assert list(executor.map(lambda n: n * factor, [1, 2])) == [3, 6]
        assert executor.submit(lambda: lambda: factor).result()() == 3
        with pytest.raises(TypeError, match="generator"):
            executor.submit(len, (n for n in "ab")).result()


def test_executor_may_replace_its_workers(project, method):
    result = project.script(read_program("executor_may_replace_workers", method=repr(method)))
    assert result.lines == ["True"]


def test_queues_and_pipes_carry_code_both_ways(context):
    queues = [context.Queue(), context.JoinableQueue(), context.SimpleQueue()]
    ours, theirs = context.Pipe()

    def serve():
        total = sum(queue.get()() for queue in queues) + theirs.recv()()
        theirs.send(lambda: total)

    process = context.Process(target=serve)
    process.start()
    for queue in queues:
        queue.put(lambda: 1)
    ours.send(lambda: 10)
    assert ours.recv()() == 13
    process.join()
    assert process.exitcode == 0


@pytest.mark.slow
def test_shared_objects_and_manager(context):
    value, event = context.Value("i", 1), context.Event()
    with context.Manager() as manager:
        shared = manager.list()

        def work():
            value.value += 1
            shared.append(value.value)
            event.set()

        process = context.Process(target=work)
        process.start()
        process.join()
        assert (event.is_set(), value.value, list(shared)) == (True, 2, [2])


@pytest.mark.slow
def test_data_loader_with_a_lambda(project, method):
    pytest.importorskip("torch")
    result = project.script(read_program("data_loader_lambda", method=repr(method)))
    assert result.lines == ["[[[1, 7], [2, 3]]]", "[[[1, 8], [2, 3]]]"]


@pytest.mark.slow
def test_pool_with_a_reader_of_its_own_still_takes_lambdas(context):
    class Unguarded(multiprocessing.pool.Pool):
        def _setup_queues(self):
            super()._setup_queues()
            get = self._quick_get
            self._quick_get = lambda: get()

    with Unguarded(1, context=context) as pool:
        assert pool.apply(lambda: 1) == 1
