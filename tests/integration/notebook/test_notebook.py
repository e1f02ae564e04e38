"""In a real kernel, `%load_ext spawnsafe` is all that workers need."""

import re

import pytest
from harness import METHODS, WINDOWS, ends, linux_only, programs_beside

read_program = programs_beside(__file__)

kernels = pytest.importorskip("kernels")

# On Linux the extension alone may leave real fork in use, so a method is named after it.
SET_UP = {
    **{m: f"import spawnsafe; spawnsafe.install({m!r}); context = mp" for m in METHODS},
    "extension": "context = mp",
    "stock_spawn": "context = mp.get_context('spawn')",
}
SNAPSHOTS = [*METHODS, "stock_spawn"]
IMPORTS = """
import multiprocessing as mp, os, signal, sys, time
from concurrent.futures import ProcessPoolExecutor
"""


@pytest.fixture
def notebook(project, request):
    """A kernel with the extension loaded, in which `context` is multiprocessing or a context."""
    with kernels.started(project.folder) as kernel:
        way = getattr(request, "param", "spawn")
        assert kernel.run(f"{IMPORTS}\n%load_ext spawnsafe\n{SET_UP[way]}").lines == []
        yield kernel


def ways(*names):
    return pytest.mark.parametrize("notebook", names, indirect=True)


@ways("extension", "spawn")
def test_report(notebook):
    notebook.run("with context.Pool(1) as pool:\n    pool.map(time.sleep, [0.1] * 4)")
    shown = " ".join(notebook.run("%spawnsafe report").lines)
    assert "Pool at cell 2, line 1: 1 worker, 1 pool, 4 tasks" in shown
    assert "Verdict: " in shown
    assert "the only form is" in notebook.run("%spawnsafe help").err


def test_a_cells_class_is_saved_with_its_source(notebook, project):
    notebook.run("scale = 3\nclass Model:\n    def run(self): return scale * 2")
    assert notebook.run("spawnsafe.save((Model(), lambda: scale), 'saved')").lines == []
    assert b"bytecode" not in (project.folder / "saved").read_bytes()
    text = "import spawnsafe; model, read = spawnsafe.load('saved'); print(model.run(), read())"
    assert project.script(text).lines == ["6 3"]


@ways(*SET_UP)
def test_cells_reach_workers_and_may_be_run_again(notebook):
    define = read_program("cells_reach_workers_may")
    notebook.run(define.format(1))
    notebook.run("scale = 10; old = Point()")
    use = read_program("cells_reach_workers_may_2")
    assert notebook.run(use).lines == ["11 True 11", "11"]
    notebook.run(define.format(2))
    assert notebook.run(use).lines == ["12 True 22", "12"]


@ways(*SET_UP)
def test_output_reaches_the_cell_that_is_running_in_order(notebook):
    notebook.run(read_program("output_reaches_cell_running"))
    for _ in range(2):
        cell = notebook.run("for n in range(20):\n    pool.apply(talk, (n,))\n    print('done', n)")
        assert cell.lines == [f"café 数 {n}; done {n}" for n in range(20)]
        assert "bar19: 100%" in cell.err
        assert cell.err.count("from C\n") == cell.err.count("logged\n") == 20
    flood = "pool.apply(lambda: [print('\\xe9' * 99) for _ in range(30_000)] and None)"
    assert notebook.run(flood).lines == ["é" * 99] * 30_000


@ways(*METHODS, "extension")
def test_output_through_wrappers_and_from_further_down(notebook):
    cell = notebook.run(read_program("output_through_wrappers_from"))
    assert cell.lines == ["CHILD", "GRANDCHILD"], cell.err


def test_kept_writers_captured_cells_and_a_reset(notebook):
    start = "with mp.Pool(1) as pool:\n    pool.apply(lambda: write('kept\\n') and display('new'))"
    notebook.run("write = sys.stdout.write")
    assert notebook.run(start).lines == ["kept", "new"]
    notebook.run("write = sys.stdout.write")  # The relay now stands in front of it too.
    assert notebook.run(f"%%capture\n{start}\nraise ValueError").error.endswith("ValueError: ")
    notebook.run("%reset -f\nimport multiprocessing as mp\nwrite = len")
    assert notebook.run(start).lines == ["new"]


def test_tqdms_widget_is_drawn_as_text(notebook):
    pytest.importorskip("ipywidgets")
    cell = notebook.run(read_program("tqdms_widget_drawn_text"))
    assert cell.lines[-1].endswith("3")
    assert "own: 100%" in cell.err
    assert re.search(r"shared: +20%", cell.out + cell.err)


@pytest.mark.slow
@ways(*SNAPSHOTS)
def test_traceback_shows_the_cells_source(notebook):
    notebook.run("def early(n):\n    return 1 / n  # marked early\npool = context.Pool(1)")
    notebook.run("def late(n):\n    return early(n) + 1  # marked late")
    error = notebook.run("pool.apply(late, (0,))").error
    assert "return 1 / n  # marked early" in error
    assert "return early(n) + 1  # marked late" in error
    cell = notebook.run("p = context.Process(target=late, args=(0,)); p.start(); p.join()")
    assert "return 1 / n  # marked early" in cell.err


@ways(*SNAPSHOTS)
def test_shell_and_history_are_never_sent(notebook):
    notebook.run(read_program("shell_history_never_sent"))
    notebook.run("shell, results = get_ipython(), Out")
    cell = notebook.run(read_program("shell_history_never_sent_2"))
    assert cell.lines == ["('NotCarriedError', True)"] * 6 + ["False"]


@ways(*METHODS)
def test_what_earlier_cells_did_to_libraries_is_carried(project, notebook):
    notebook.run("import csv, string, textwrap")
    notebook.run("%%time\nstring.digits = '01'")
    notebook.run(read_program("what_earlier_cells_did"))
    cell = notebook.run(read_program("what_earlier_cells_did_2"))
    assert cell.lines == ["01 | A 3"]


SLOW = read_program("slow")
WAITS = [
    "with context.Pool(2) as pool:\n    pool.map(slow, range(8))",
    "kept = context.Pool(2); job = kept.map_async(slow, range(8)); job.get()",
    "pool = context.Pool(2); pool.map_async(slow, range(8)); pool.close(); pool.join()",
    "pool = context.Pool(2); list(pool.imap(slow, iter(int, 1)))",
    "with ProcessPoolExecutor(2) as executor:\n    list(executor.map(slow, range(8)))",
    "with ProcessPoolExecutor(2) as executor:\n    executor.map(slow, range(8))",
    "executor = ProcessPoolExecutor(2); list(executor.map(slow, range(8)))",
    "both = [context.Process(target=slow, args=(0,)) for _ in 'ab']\n"
    "[p.start() for p in both]; [p.join() for p in both]",
]


@pytest.mark.slow
@ways(*dict.fromkeys([*METHODS, "spawn" if WINDOWS else "extension"]))
def test_interrupt_stops_the_workers_and_leaves_the_kernel_usable(notebook):
    notebook.run(SLOW)
    for wait in WAITS:
        cell = notebook.run(wait, interrupt_after=2)
        assert "KeyboardInterrupt" in cell.error, wait
        assert all(ends(int(pid)) for pid in re.findall(r"busy (\d+)", cell.out)), wait
    assert "terminated by an interrupt" in notebook.run("job.get()").error
    cell = notebook.run("with context.Pool(1) as pool:\n    print(pool.apply(lambda: 7))")
    assert cell.lines == ["7"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["restart", "crash"])
@ways(*METHODS)
def test_no_process_outlives_the_kernel(notebook, how):
    notebook.run(SLOW)
    notebook.run(read_program("no_process_outlives_kernel"))
    pids = notebook.descendants()
    assert len(pids) >= 5
    if how == "restart":
        notebook.manager.restart_kernel()
    else:
        notebook.client.execute("os._exit(1)")
    assert all(map(ends, pids))


@linux_only
def test_text_comes_once_where_the_kernel_watches_its_descriptors(project, monkeypatch):
    """ipykernel does that on POSIX, unless it finds itself under pytest."""
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    with kernels.started(project.folder) as kernel:
        cell = kernel.run(read_program("text_comes_once_where"))
        assert cell.lines == ["once"]
        assert kernel.run("import time; time.sleep(0.5)").lines == []


def test_extension_can_be_unloaded_and_disabled(project):
    ask = "import multiprocessing as mp; print(hasattr(mp.Process.start, '__wrapped__'))"
    with kernels.started(project.folder) as kernel:
        assert kernel.run(f"%load_ext spawnsafe\n{ask}").lines == ["True"]
        assert kernel.run(f"%unload_ext spawnsafe\n{ask}").lines == ["False"]
        kernel.run("%env SPAWNSAFE_DISABLE=1")
        assert kernel.run(f"%load_ext spawnsafe\n{ask}").lines == ["False"]


def test_explain_knows_that_stock_spawn_cannot_import_a_cell(notebook):
    notebook.run("def task(): pass")
    shown = " ".join(notebook.run("print(spawnsafe.explain(task))").lines)
    assert "task stops stock pickle only" in shown
    assert "defined at cell 2, line 1" in shown
    assert "%load_ext spawnsafe" in shown
