"""A message that cannot be pickled raises with its path, and depth never stops one."""

import pytest

HEAD = """
import logging.handlers, sys, threading, traceback
from concurrent.futures import ProcessPoolExecutor
class Job:
    def __init__(self):
        self.guard = threading.Lock()
def make(_=None):
    return {"jobs": [Job()]}
def shown(call, *args):
    try:
        return call(*args)
    except Exception as error:
        return f"{type(error).__name__} {traceback.format_exc()!r}"
"""
ORIGIN = "guard is set at"


def test_task_and_result_keep_their_error_and_gain_the_path(project, way):
    result = project.by(
        way,
        HEAD
        + """
if __name__ == "__main__":
    with context.Pool(1) as pool:
        print(shown(pool.apply, len, [make()]), shown(pool.map, len, [make()]), sep="\\n")
        print(shown(pool.apply, make))
    with ProcessPoolExecutor(1, context) as executor:
        print(shown(executor.submit(dict, rows=make()).result))
        print(shown(executor.submit(make).result))
    print(shown(context.Pipe()[1].send, make()))
""",
    )
    expected = [
        ("TypeError", "args[0]"),
        ("TypeError", "item"),
        ("MaybeEncodingError", "result"),
        ("TypeError", "kwargs['rows']"),
        ("TypeError", "result"),
        ("TypeError", "item"),
    ]
    for line, (name, root) in zip(result.lines, expected, strict=True):
        assert line.startswith(name)
        assert f"{root}['jobs'][0].guard cannot be sent" in line.replace("\\'", "'")
        assert "_thread.lock" in line
        assert ORIGIN in line
        assert "main.py:7" in line


def test_item_that_cannot_be_put_raises_in_its_place(project, way):
    """The producer exits at once, when a stock feeder would also drop all that follows."""
    result = project.by(
        way,
        HEAD
        + """
class Empty:
    def __reduce__(self):
        return [].pop()
def produce(queue):
    for item in (1, make(), Empty(), 2):
        queue.put(item)
if __name__ == "__main__":
    for queue in (context.Queue(), context.JoinableQueue(2)):
        context.Process(target=produce, args=(queue,)).start()
        print(*(shown(queue.get) for _ in range(4)), sep="\\n")
    queue = context.Queue()
    queue.put(make())
    print(shown(queue.get), queue.empty())
""",
    )
    *twice, own = result.out.replace("\\'", "'").splitlines()
    for first, lock, empty, last in (twice[:4], twice[4:]):
        assert (first, last) == ("1", "2")
        assert lock.startswith("NotCarriedError")
        assert "item['jobs'][0].guard cannot be sent" in lock
        assert "IndexError: pop from empty list" in empty
    assert own.startswith("NotCarriedError")
    assert own.endswith(" True")
    assert result.err.count("get() will raise") == 5
    assert "Traceback" not in result.err


def test_log_record_that_cannot_be_put_does_not_stop_the_listener(project):
    result = project.by(
        "spawn",
        HEAD
        + """
queue = context.Queue()
listener = logging.handlers.QueueListener(queue, logging.StreamHandler(sys.stdout))
listener.start()
logging.root.addHandler(logging.handlers.QueueHandler(queue))
logging.error("first", extra=make())
logging.error("second")
listener.stop()
""",
    )
    assert result.out == "second\n"
    assert "item.jobs[0].guard cannot be sent" in result.err


def test_stock_spawn_names_the_argument_in_one_traceback(project):
    call = "if __name__ == '__main__': context.Process(target=len, args=(make(),)).start()"
    result = project.by("stock_spawn", HEAD + call)
    assert result.status == 1
    assert result.err.count("Traceback") == 1
    assert "args[0]['jobs'][0].guard cannot be sent" in result.err


def test_batch_that_cannot_be_sent_raises_in_the_loop(project):
    pytest.importorskip("torch")
    call = "import torch; list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=make))"
    result = project.by("spawn", HEAD + call)
    assert result.status == 1
    assert "batch['jobs'][0].guard cannot be sent" in result.err
    assert result.err.count("Traceback") == 1


DEEP = """
import collections, sys
from concurrent.futures import ProcessPoolExecutor
class Node:
    def __init__(self, following):
        self.following = following
def length(node, queue=None):
    count = 0
    while node is not None:
        count, node = count + 1, node.following
    return queue.put(count) if queue else count
def chain(count):
    node = None
    for _ in range(count):
        node = Node(node)
    return node
def echo(value):
    return value
"""


@pytest.mark.parametrize("way", ["spawn", "get_context", "stock_spawn"])
def test_deep_arguments_tasks_results_and_items(project, way):
    result = project.by(
        way,
        DEEP
        + """
if __name__ == "__main__":
    queue = context.Queue()
    context.Process(target=length, args=(chain(100_000), queue)).start()
    print(queue.get())
    odd = [collections.OrderedDict(a=1), collections.deque([2]), type(None), {3}, KeyError(4).args]
    with context.Pool(1) as pool:
        node, call, rest = pool.apply(echo, [(chain(20_000), lambda: 5, odd)])
    with ProcessPoolExecutor(1, context) as executor:
        queue.put(executor.submit(echo, node).result())
    print(length(queue.get()), call(), rest == odd)
""",
    )
    assert result.lines == ["100000", "20000 5 True"]


def test_raised_recursion_limit_does_not_crash_the_snapshot(project):
    call = """
sys.setrecursionlimit(10**7)
head = chain(100_000)
with context.Pool(1) as pool:
    print(pool.apply(lambda: (length(head), sys.getrecursionlimit())), sys.getrecursionlimit())
"""
    assert project.by("spawn", DEEP + call).lines == ["(100000, 10000000) 10000000"]


def test_pickling_that_never_ends_raises(project):
    call = """
class Endless:
    def __reduce__(self):
        return list, ([Endless()],)
context.Pipe()[1].send(Endless())
"""
    assert "RecursionError" in project.by("spawn", call).err
