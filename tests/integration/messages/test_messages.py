"""Code as tasks, results and queue items, whichever way the workers were started."""

import pytest
from harness import METHODS, programs_beside

read_program = programs_beside(__file__)


@pytest.fixture(params=[None, *METHODS])
def run(request, project):
    return lambda text: project.run(text, request.param).lines


def test_definitions_newer_than_the_pool(run):
    text = read_program("definitions_newer_than_pool")
    assert run(text) == ["True True True ['3/2', 1, 1]", "[24] 4", "caught 6"]


def test_tasks_use_the_workers_globals_and_never_overwrite_them(run):
    text = read_program("tasks_use_workers_globals")
    assert run(text) == [
        "(1, 'start', \"worker's\", [1])",
        "(2, 'start', \"worker's\", [1, 2])",
        "[10]",
        "[15]",
        "50 []",
    ]


@pytest.mark.parametrize("defined", ["before", "after"])
def test_class_that_comes_back_is_the_parents_own_and_unaltered(run, defined):
    text = read_program("class_comes_back_parents", defined_before=defined == "before")
    assert run(text) == ["[(True, True, 1), (True, True, 2)]", "0 True parent"]


def test_class_made_in_a_worker_keeps_one_identity(run):
    text = read_program("class_made_worker_keeps")
    assert run(text) == ["True 4", "True"]


def test_closures_in_one_message_share_their_cell(run):
    text = read_program("closures_one_message_share")
    assert run(text) == ["2"]


def test_redefined_function_is_seen_by_the_next_pool_only(run):
    text = read_program("redefined_function_seen_next")
    assert run(text) == ["1 2 3 3"]


def test_older_child_does_not_spoil_messages_to_a_newer_pool(run):
    """The manager lacks all that follows it, but the pool has it, and none of it can be pickled."""
    text = read_program("older_child_does_not")
    assert run(text) == ["['named'] True"]


def test_reducer_registered_for_a_metaclass_is_used(run):
    text = read_program("reducer_registered_metaclass_used")
    assert run(text) == ["'reduced Unnamed'"]


def test_what_fork_refuses_for_good_reason_is_still_refused(run):
    text = read_program("what_fork_refuses_good")
    assert run(text) == ["TypeError", "RuntimeError", "still works"]


def test_older_child_does_not_bring_later_globals_to_a_newer_pool(run):
    assert run(read_program("global_bound_after_pool")) == ["worker's (1,)"]
