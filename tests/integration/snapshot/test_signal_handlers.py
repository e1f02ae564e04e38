"""A library's signal handler reaches a worker, or is named when its signal kills the worker."""

import pytest
from harness import posix_only, programs_beside, require

read_program = programs_beside(__file__)

pytestmark = posix_only


@pytest.fixture
def run(project, method):
    project.write("site-packages/shutdown.py", read_program("shutdown"))
    return lambda text: project.run(read_program("head") + text, method)


def test_method_acts_on_the_object_that_the_worker_holds(run):
    assert run("flag = shutdown.Flag(); print(terminated(lambda: flag.is_set))").lines == ["0"]


def test_closure_is_inherited_although_nothing_else_refers_to_it(run):
    assert run("shutdown.exit_with(7); print(terminated())").lines == ["7"]


@pytest.mark.parametrize(
    ("held", "cause"),
    [
        ("[[n] for n in range(1000)]", "It holds over 1000 objects"),
        ("rows", "It holds a running generator"),
    ],
)
def test_withheld_handler_is_named_when_its_signal_kills_the_worker(run, held, cause):
    start = "def main():\n    rows = (n for n in range(9)); next(rows)\n"
    result = run(f"{start}    shutdown.Flag({held})\nmain(); print(terminated())")
    assert result.out == "-15\n"
    assert result.err.count("killed by SIGTERM (signal 15), whose handler from shutdown did") == 1
    assert cause in result.err


def test_pool_ends_its_workers_in_silence_but_a_signal_from_elsewhere_is_named(run):
    start = "shutdown.Flag([[n] for n in range(1000)])\nwith mp.Pool(2) as pool:\n    "
    assert run(start + "print(pool.apply(abs, [-1]))").lines == ["1"]
    result = run(start + "pool.apply(signal.raise_signal, [signal.SIGTERM])")
    assert result.err.count("whose handler from shutdown did not reach it") == 1


@pytest.mark.slow
def test_reused_worker_does_not_keep_an_earlier_epochs_handler(run):
    require("torch")
    assert run(read_program("two_epochs")).lines == ["[True]", "[False]"]
