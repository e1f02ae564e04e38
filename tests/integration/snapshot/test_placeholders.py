"""What cannot be carried fails loudly, once, with its path, its cause and a remedy."""

import pytest
from harness import linux_only, posix_only, programs_beside

read_program = programs_beside(__file__)

ROWS = read_program("rows")


def assert_one_error(result, *parts):
    assert result.status != 0
    assert result.err.count("Traceback") == 1, result.err
    for part in ("spawnsafe.NotCarriedError: ", *parts):
        assert part in result.err


@pytest.mark.parametrize(
    ("call", "path"),
    [
        ("start(lambda job: next(job['a'][0].rows), {'a': [Source()]})", "args[0]['a'][0].rows"),
        ("source = Source(); start(lambda: next(source.rows))", "source.rows"),
        ("(lambda s: start(lambda: next(s.rows)))(Source())", "target.<closure s>.rows"),
        (
            "import json; json.held = Source(); start(lambda: next(json.held.rows))",
            "json.held.rows",
        ),
    ],
)
def test_use_of_a_placeholder_gives_its_path(project, method, call, path):
    result = project.run(ROWS + call, method)
    assert_one_error(result, f": {path} did not reach this worker.", "main.py:4", "Create it in")


@pytest.mark.parametrize(
    ("call", "label"),
    [
        ("start(print, 1, Source().rows)", "args[1]"),
        ("start(Source().rows.__next__)", "target"),
        ("mp.Pool(2, print, (Source().rows,))", "initargs[0]"),
        ("mp.Process(target=print, kwargs={'end': Source().rows}).start()", "kwargs['end']"),
    ],
)
def test_direct_argument_fails_in_the_parent(project, method, call, label):
    result = project.run(ROWS + call, method)
    assert_one_error(result, f": {label} cannot be sent to a worker.", "running generator")
    assert result.out == ""
    assert "pickler.py" not in result.err
    assert "capture.py" not in result.err


def test_placeholder_raises_on_every_use_but_can_be_held(project):
    uses = "t.x; t(); bool(t); t == 1; len(t); iter(t); t[0]; t + 1; 1 * t; str(t); f'{t}'; 1 in t"
    uses += "; int(t); hasattr(t, 'x'); pickle.dumps(t); setattr(t, 'x', 1); t.__enter__(); t < 1"
    result = project.run(
        ROWS + read_program("placeholder_raises_every_use", uses_split=repr(uses.split("; ")))
    )
    assert result.out == "[] True True False\n"
    assert result.err.count("caught this error and went on: args[0].rows did not reach") == 1
    assert "NotCarriedError: target.<closure source>.rows did not reach" in result.err


def test_pool_whose_initializer_meets_a_placeholder_raises(project, method):
    call = "with mp.Pool(2, lambda s: next(s.rows), (Source(),)) as pool: pool.map(abs, [1, 2])"
    result = project.run(ROWS + call, method)
    assert result.status == 1
    assert (
        "NotCarriedError: initargs[0].rows did not reach" in result.err.split('main.py", line')[-1]
    )


UNLOADABLE = read_program("unloadable")


@pytest.mark.parametrize(
    "call",
    [
        "with mp.Pool(2) as pool: pool.map(work, [1, 2])",
        "with ProcessPoolExecutor(1) as executor: executor.submit(work, 1).result()",
        "p = mp.Process(target=work, args=(1,)); p.start(); p.join(); raise SystemExit(p.exitcode)",
    ],
    ids=["pool", "executor", "process"],
)
def test_snapshot_that_does_not_load_is_an_error_and_no_hang(project, method, call):
    result = project.run(UNLOADABLE.replace("ValueError", "MemoryError") + call, method)
    assert result.status == 1
    assert "could not load its parent's state" in result.err
    assert "MemoryError: only at home" in result.err


def test_key_that_cannot_be_hashed_in_a_worker_spoils_only_its_dict(project):
    text = "with mp.Pool(1) as pool: print(pool.apply(lambda: PARENT > 0)); pool.apply(work, [1])"
    result = project.run(UNLOADABLE + text)
    assert result.out == "True\n"
    assert "NotCarriedError: table did not reach this worker" in result.err
    assert "ValueError: only at home" in result.err


@pytest.mark.parametrize(
    "hook",
    [
        "def __reduce__(self): return fail, ()",
        "def __getstate__(self): return 1\n    def __setstate__(self, _): fail()",
    ],
    ids=["constructor", "state"],
)
def test_object_that_fails_to_rebuild_spoils_only_itself(project, hook):
    result = project.run(read_program("object_fails_rebuild_spoils", rows=ROWS, hook=hook))
    assert result.out == "loaded\n"
    assert_one_error(result, "args[0]['device'] did not reach", "OSError: no device")


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        ("ssl.create_default_context()", "cannot leave its process"),
        ("hashlib.md5()", "cannot leave its process"),
        ("ctypes.pointer(ctypes.c_int())", "an address means nothing"),
        ("mp.Pool(1)", "works only in the process that started it"),
    ],
)
def test_each_kind_has_its_cause(project, made, cause):
    text = f"{ROWS}import ctypes, hashlib, ssl\nif __name__ == '__main__':\n"
    text += f"    thing = {made}\n    start(lambda: thing.x)"
    assert_one_error(project.run(text), ": thing did not reach this worker.", cause)


def test_generator_that_has_moved_on_is_not_replaced_by_a_fresh_one(project):
    """Running the module again would give a generator that starts over, silently."""
    result = project.run(read_program("generator_has_moved_not"))
    assert (result.status, result.out) == (1, "")
    assert "numbers did not reach this worker" in result.err


@linux_only
@pytest.mark.parametrize(
    ("call", "path"),
    [("target=print, args=(queue,)", "args[0]"), ("target=lambda: queue.put(1)", "queue")],
)
def test_lock_from_the_fork_context_fails_in_the_parent(project, method, call, path):
    result = project.script(read_program("lock_from_fork_context", method=repr(method), call=call))
    assert_one_error(result, f": {path} cannot be sent", "fork context", "ctx.Queue()")


@posix_only
def test_lock_from_the_fork_context_is_harmless_if_unused(project):
    result = project.script(read_program("lock_from_fork_context_2"))
    assert result.lines == ["1"]


def test_failed_start_leaves_nothing_behind(project, method):
    result = project.run(
        read_program("failed_start_leaves_nothing", rows=ROWS),
        method,
    )
    assert result.lines == ["True []"]


@pytest.mark.slow
def test_dataset_with_live_generators_names_them(project):
    pytest.importorskip("torch")
    result = project.run(read_program("dataset_live_generators_names"))
    assert (result.status, result.out) == (1, "")
    assert "dataset.streams[0] did not reach this worker" in result.err


@pytest.mark.parametrize(
    "call",
    ["pool.map_async(work, range(9), 1).wait()", "pool.apply(keep_the_error)"],
    ids=["in the parent", "in the worker"],
)
def test_placeholders_error_that_is_swallowed_in_a_pool_is_printed_once(project, call):
    result = project.run(read_program("placeholders_error_swallowed_pool", rows=ROWS, call=call))
    assert result.status == 0
    assert result.err.count("source.rows did not reach") == 1


def test_placeholders_error_says_where_the_value_was_set(project):
    text = read_program("placeholders_error_says_where")
    assert_one_error(project.run(ROWS + text), "store.db did not", "db is set at", "main.py:15")
