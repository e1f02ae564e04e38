"""A message that cannot be pickled raises with its path, and depth never stops one."""

import pytest
from harness import programs_beside

read_program = programs_beside(__file__)

HEAD = read_program("head")
ORIGIN = "guard is set at"


def test_task_and_result_keep_their_error_and_gain_the_path(project, way):
    result = project.by(way, HEAD + read_program("task_result_keep_their"))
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
        assert "main.py:6" in line


def test_item_that_cannot_be_put_raises_in_its_place(project, way):
    """The producer exits at once, when a stock feeder would also drop all that follows."""
    result = project.by(way, HEAD + read_program("item_cannot_be_put"))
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
    result = project.by("spawn", HEAD + read_program("log_record_cannot_be"))
    assert result.out == "second\n"
    assert "item.jobs[0].guard cannot be sent" in result.err


def test_stock_spawn_names_the_argument_in_one_traceback(project):
    call = "if __name__ == '__main__': context.Process(target=len, args=(make(),)).start()"
    result = project.by("stock_spawn", HEAD + call)
    assert result.status == 1
    assert result.err.count("Traceback") == 1
    assert "args[0]['jobs'][0].guard cannot be sent" in result.err


@pytest.mark.slow
def test_batch_that_cannot_be_sent_raises_in_the_loop(project):
    pytest.importorskip("torch")
    call = "import torch; list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=make))"
    result = project.by("spawn", HEAD + call)
    assert result.status == 1
    assert "batch['jobs'][0].guard cannot be sent" in result.err
    assert result.err.count("Traceback") == 1


DEEP = read_program("deep")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["spawn", "get_context", "stock_spawn"])
def test_deep_arguments_tasks_results_and_items(project, way):
    result = project.by(way, DEEP + read_program("deep_arguments_tasks_results"))
    assert result.lines == ["100000", "20000 5 True"]


@pytest.mark.slow
def test_raised_recursion_limit_does_not_crash_the_snapshot(project):
    call = read_program("raised_recursion_limit_does")
    assert project.by("spawn", DEEP + call).lines == ["(100000, 10000000) 10000000"]


@pytest.mark.slow
def test_pickling_that_never_ends_raises(project):
    call = read_program("pickling_never_ends_raises")
    assert "RecursionError" in project.by("spawn", call).err
