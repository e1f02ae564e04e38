"""`run --verify` and `run --verbose`, and the warning of which they tell."""

import re

import pytest
from harness import posix_only, programs_beside, require, under

read_program = programs_beside(__file__)

LIBRARY = read_program("library")
PROGRAM = read_program("program")


@pytest.fixture
def run(project):
    project.write("site-packages/solver.py", LIBRARY)

    def run(change, *options, method="spawn"):
        project.write("main.py", PROGRAM.format(change))
        return project.python(*under(method), *options, "main.py")

    return run


@pytest.mark.parametrize("method", [None, "spawn"])
def test_right_program_has_no_differences(run, method):
    result = run("", "--verify", method=method)
    assert (result.status, result.out) == (0, "{'tolerance': 0.001}\n")
    assert re.search(r"no differences in 2 workers, among [\d,]+ objects.\n$", result.err)


@pytest.mark.slow
def test_loaders_later_epoch_has_no_differences(project, method):
    """The parent has torch's SIGCHLD handler by then, and what an optimizer has cached."""
    require("torch")
    project.write("main.py", read_program("two_epochs"))
    result = project.python(*under(method), "--verify", "main.py")
    assert (result.status, result.out) == (0, "[0, 1]\n[0, 1]\n"), result.err
    assert "no differences in 2 workers" in result.err


@pytest.mark.slow
def test_library_that_only_a_reused_worker_has_imported_is_no_difference(project):
    """torch imports `numpy.random` in each worker, but not in this parent."""
    require("torch", "numpy")
    project.write("main.py", re.sub(r"torch\.optim.*\n", "", read_program("two_epochs")))
    result = project.python(*under("spawn"), "--verify", "main.py")
    assert (result.status, result.out) == (0, "[0, 1]\n[0, 1]\n"), result.err
    assert "no differences in 2 workers" in result.err


@pytest.mark.slow
@posix_only
def test_our_sigterm_handler_in_a_loaders_worker_is_no_difference(project):
    """It stays in place if the parent's is withheld, as that of Lightning's trainer is."""
    require("torch")
    project.write("site-packages/trainer.py", "class Hooks(list):\n    __call__ = print")
    project.write("main.py", read_program("withheld_sigterm_handler"))
    result = project.python(*under("spawn"), "--verify", "main.py")
    assert (result.status, result.out) == (0, "[0]\n"), result.err


def test_process_subclass_and_shared_array_have_no_differences(project):
    project.write("main.py", read_program("subclass_with_shared_array"))
    result = project.python(*under("spawn"), "--verify", "main.py")
    assert result.out == "<class 'multiprocessing.sharedctypes.c_int_Array_3'>\n"
    assert "no differences in 1 worker" in result.err


@pytest.mark.slow
def test_shared_memory_may_change_and_compiled_objects_are_named(project):
    require("torch", "numpy", "pandas")
    project.write("main.py", read_program("shared_memory_and_compiled_objects"))
    result = project.python(*under("spawn"), "--verify", "main.py")
    assert (result.status, result.out) == (0, "[1.0] [1.0]\n"), result.err
    assert re.search(r"was not compared: .*stream \(a torch._C.Generator\)", result.err)


def test_order_of_a_set_is_compared(run):
    result = run(read_program("set_that_a_hook_reorders"), "--verify")
    assert result.status == 1
    assert "labels.seen.<order> is" in result.err


def test_withheld_change_is_a_difference(run, method):
    result = run("solver.begin()", "--verify", method=method)
    assert result.status == 1
    assert "solver.rows is a builtins.generator in the parent, and None in a worker." in result.err
    assert "1 difference in 2 workers" in result.err


def test_difference_is_found_of_which_the_snapshot_knows_nothing(run):
    change = read_program("difference_found_which_snapshot")
    result = run(change, "--verify")
    assert result.status == 1
    assert "held.counts['word'] is 5 in the parent, and nothing in a worker." in result.err


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("logging.Formatter.converter = time.gmtime", "converter is the compiled function gmtime"),
        ("codecs.register_error('dash', repr)", "['dash'] is the compiled function repr"),
        ("gc.set_threshold(5000)", "collector's thresholds"),
        ("threading.stack_size(1 << 24)", "threads' stack size"),
    ],
)
def test_change_is_reported_only_if_it_is_lost(project, change, said):
    project.write("main.py", read_program("change_that_may_be_lost").replace("CHANGE", change))
    carried = project.python(*under("spawn"), "--verify", "main.py")
    assert (carried.status, said in carried.err) == (0, False), carried.err
    lost = project.python(*under("spawn"), "--verify", "main.py", "lose")
    assert (lost.status, said in lost.err) == (1, True), lost.err


@pytest.mark.slow
def test_setter_whose_effect_cannot_be_read_is_named(run):
    require("lxml")
    result = run("from lxml import etree; etree.set_default_parser(etree.XMLParser())", "--verify")
    assert result.status == 0
    assert "have set was not compared: lxml.etree.set_default_parser" in result.err


def test_item_that_only_the_parents_import_has_added_is_carried(project):
    project.write("site-packages/solver.py", read_program("longer_list_in_parent"))
    project.write("main.py", PROGRAM.format(""))
    result = project.python(*under("spawn"), "--verify", "main.py")
    assert result.status == 0
    assert "no differences in 2 workers" in result.err


def test_order_in_which_loggers_were_made_is_no_difference(project):
    """A worker makes the library's logger before the program's, which the parent made first."""
    logger = "import logging; logging.getLogger({!r}).setLevel(10)\n"
    project.write("site-packages/solver.py", logger.format("solver") + LIBRARY)
    project.write("main.py", logger.format("program") + PROGRAM.format(""))
    result = project.python(*under("spawn"), "--verify", "main.py")
    assert result.status == 0
    assert "no differences in 2 workers" in result.err


def test_excluded_path_is_neither_warned_of_nor_compared(run):
    result = run("solver.begin(); spawnsafe.exclude('solver.rows')", "--verify")
    assert result.status == 0
    assert "solver" not in result.err


def test_programs_failure_and_a_program_with_no_workers_are_told(run):
    result = run("sys.exit(7)", "--verify")
    assert result.status == 7
    assert "nothing was compared" in result.err


def test_warning_has_the_path_the_cause_and_the_cure(run):
    result = run("solver.begin()")
    assert result.status == 0
    assert result.err.count("main.py:6: NotCarriedWarning: solver.rows has changed") == 1
    assert "It holds a running generator" in result.err
    assert "spawnsafe.exclude('solver.rows')" in result.err


def test_warning_follows_the_filters(run):
    change = "solver.begin(); warnings.simplefilter({!r}, spawnsafe.NotCarriedWarning)"
    assert run(change.format("ignore")).lines == ["{'tolerance': 0.001}"]
    result = run(change.format("error"))
    assert (result.status, result.out) == (1, "")
    assert "spawnsafe.NotCarriedWarning: solver.rows" in result.err


def test_verbose_accounts_for_a_start(project, method):
    project.write("site-packages/solver.py", LIBRARY)
    text = read_program("verbose_accounts_start")
    project.write("main.py", text)
    result = project.python(*under(method), "--verbose", "main.py")
    assert (result.status, result.out) == (0, "sha256\n")
    for expected in (
        r"snapshot of [\d.]+ MB, taken in [\d.]+ s",
        r"carried of solver: solver.options\n",
        r"withheld, or in doubt: solver.rows\n",
        r"pruned or excluded: unused\n",
        r"run again: __main__ line 4\n",
        r"worker \d+ started (in a process that was started ahead|as a fork of the fork server)",
        r"worker \d+ is ready, after [\d.]+ s importing, [\d.]+ s loading",
    ):
        assert re.search(expected, result.err), result.err
