"""What a snapshot holds and leaves out, and the public ways to correct that."""

import pytest
from harness import posix_only

import spawnsafe

# Prints what arrived, without naming any of it in a way that would make it travel.
ARRIVED = """
import multiprocessing as mp, spawnsafe
import probe
def arrived(names):
    with mp.Pool(1) as pool:
        print(pool.apply(probe.arrived, (names.split(","),)))
"""


@pytest.fixture
def run(project):
    project.write(
        "site-packages/probe.py",
        """
        import sys
        def arrived(names):
            main = vars(sys.modules["__main__"])
            return [name for name in names if not repr(main[name]).startswith("<not carried")]
        def read(name):
            return len(vars(sys.modules["__main__"])[name])
        _handle = [0]
        def get_handle():
            return _handle[0]
        """,
    )
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    return lambda text, method="spawn", **options: project.run(text, method, env=env, **options)


def test_heavy_global_travels_only_if_code_can_name_it(run):
    text = """
small = [1]
unused, called, quoted, top_level, in_main = ([n] * 100_000 for n in range(5))
def task():
    return len(called), "a > @quoted"
def main():
    print(len(in_main))
    arrived(input())
len(top_level)
main()
"""
    names = "small,unused,called,quoted,top_level,in_main"
    result = run(ARRIVED + text, stdin=names.encode())
    assert result.lines == ["100000", "['small', 'called', 'quoted']"]


def test_pruned_global_says_how_to_keep_it(run):
    text = """
big = bytes(1_000_000)
KEEP
with mp.Pool(1) as pool:
    print(pool.apply(probe.read, ("big",)))
"""
    failed = run(ARRIVED + text.replace("KEEP", ""))
    assert failed.status == 1
    assert "big did not reach this worker" in failed.err
    assert "spawnsafe.keep('big')" in failed.err
    assert run(ARRIVED + text.replace("KEEP", "spawnsafe.keep('big')")).lines == ["1000000"]


def test_later_task_brings_a_pruned_global_with_it(run):
    text = """
big = bytes(1_000_000)
with mp.Pool(1) as pool:
    print(pool.apply(probe.arrived, (["big"],)), pool.apply(eval("lambda: len(big)")))
"""
    assert run(ARRIVED + text).lines == ["[] 1000000"]


def test_exclude(project, run):
    project.write("settings.py", "token = 'secret'")
    result = run(
        """
        import multiprocessing as mp, settings, spawnsafe
        spawnsafe.exclude("settings.token")
        with mp.Pool(1) as pool:
            pool.apply(lambda: settings.token.upper())
        """
    )
    assert result.status == 1
    assert (
        "settings.token did not reach this worker.\n  spawnsafe.exclude() named it." in result.err
    )


def test_loader_takes_only_what_its_dataset_names(run):
    pytest.importorskip("torch")
    text = """
import torch
weights, table = torch.ones(100_000), torch.ones(100_000)
def evaluate():
    return weights.sum()
class Rows(list):
    def __getitem__(self, index):
        return probe.arrived(list.__getitem__(self, index)), len(table)
rows = Rows([["weights", "table"]])
print(list(torch.utils.data.DataLoader(rows, batch_size=None, num_workers=1)))
"""
    assert run(ARRIVED + text).lines == ["[[['table'], 100000]]"]


def test_adapter_and_setup_function_reach_nested_workers(run, method):
    result = run(
        """
        import multiprocessing as mp, os, probe, spawnsafe
        events = []
        def put(value):
            events.append("restored")
            vars(probe)["_" + "handle"][0] = value + 1
        spawnsafe.register_adapter("probe", probe.get_handle, put)
        spawnsafe.register_adapter("never_imported", lambda: 1 / 0, print)
        @spawnsafe.register_setup
        def set_up():
            events.append(mp.current_process().name)
        def work(depth):
            print(probe.get_handle(), events, flush=True)
            if depth:
                start(depth - 1)
        def start(depth):
            process = mp.Process(target=work, args=(depth,), name=f"level {depth}")
            process.start()
            process.join()
        start(1)
        print(probe.get_handle(), events)
        """,
        method,
    )
    assert result.lines == [
        "1 ['restored', 'level 1']",
        "2 ['restored', 'level 1', 'restored', 'level 0']",
        "0 []",
    ]


def test_setup_function_that_raises_fails_the_pools_tasks(run):
    text = "spawnsafe.register_setup(lambda: 1 / 0)\nwith mp.Pool(1) as pool: pool.map(abs, [1])"
    result = run(ARRIVED + text)
    assert result.status == 1
    assert result.err.splitlines()[-1].startswith("ZeroDivisionError")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: spawnsafe.keep([1]), TypeError, "takes the names of globals"),
        (lambda: spawnsafe.exclude("never_imported.x"), ValueError, "imported library"),
        (lambda: spawnsafe.keep("two words"), ValueError, "neither a global"),
        (lambda: spawnsafe.register_setup(3), TypeError, "takes a function"),
        (lambda: spawnsafe.register_adapter(pytest, len, len), TypeError, "module's name"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_one_snapshot_serves_a_pool_and_each_process_gets_its_own(run, method):
    result = run(
        """
        import multiprocessing as mp, spawnsafe
        from concurrent.futures import ProcessPoolExecutor
        taken = []
        spawnsafe.register_adapter("sys", lambda: taken.append(1), id)
        with mp.Pool(3):
            print(len(taken))
        with ProcessPoolExecutor(3) as executor:
            list(executor.map(abs, range(9)))
            print(len(taken))
        for _ in range(2):
            mp.Process(target=id, args=(0,)).start()
        print(len(taken))
        """,
        method,
    )
    assert result.lines == ["1", "2", "4"]


def test_librarys_generator_that_nobody_seeds_is_not_copied(project):
    """Each worker would otherwise make the same ids."""
    project.write("site-packages/ids.py", "import random\nsource = random.Random()")
    text = """
        import multiprocessing as mp, sys
        sys.path.append("site-packages")
        import ids
        with mp.Pool(1) as pool:
            print(pool.apply(lambda: ids.source.random()) == ids.source.random())
    """
    assert project.run(text).lines == ["False"]


def test_no_call_of_a_librarys_python_function_is_repeated(project, run):
    """A library's setter hides its state in a closure. Its other functions have side effects."""
    project.write(
        "site-packages/device.py",
        """
        def _make():
            mode = None
            def set_mode(value):
                nonlocal mode
                mode = value
            return set_mode, lambda: mode
        set_mode, get_mode = _make()
        def _log(*_):
            with open("calls.txt", "a") as file:
                file.write("x")
        def setup(): _log()
        def settle(): _log()
        def user_add(): _log()
        def erase(): _log()
        """,
    )
    result = run(
        """
        import multiprocessing as mp, device, pathlib
        MODE = "fast"
        device.set_mode(MODE)
        device.setup()
        device.settle()
        device.user_add()
        device.erase()
        if __name__ == "__main__":
            with mp.Pool(1) as pool:
                print(pool.apply(lambda: device.get_mode()), pathlib.Path("calls.txt").read_text())
        """
    )
    assert result.lines == ["fast xxxx"]


@pytest.mark.parametrize(
    ("folder", "marks", "is_imported"),
    [
        ("editable", {}, False),
        ("editable", {"SPAWNSAFE_LIBRARIES": "other, shelf"}, True),
        ("target", {}, True),
        ("site-packages", {}, True),
        ("site-packages", {"SPAWNSAFE_OWN_PACKAGES": "shelf"}, False),
    ],
)
def test_package_is_imported_if_it_is_installed_as_a_copy(project, folder, marks, is_imported):
    project.write(
        f"{folder}/shelf/__init__.py", "import os\nIMPORTED_IN = [os.getpid()]\nLEVEL = 1"
    )
    project.write("target/shelf-1.0.dist-info/RECORD", "shelf/__init__.py,,")
    text = f"""
        import multiprocessing as mp, os, sys
        sys.path.append(os.path.abspath({folder!r}))
        import shelf
        shelf.LEVEL = 2
        with mp.Pool(1) as pool:
            print(pool.apply(lambda: (shelf.IMPORTED_IN == [os.getpid()], shelf.LEVEL)))
    """
    assert project.run(text, env=marks).lines == [f"({is_imported}, 2)"]


def test_worker_repeats_the_imports_that_a_library_made_later(project, run):
    """The flag would otherwise say that a plugin is there which is not."""
    project.write(
        "site-packages/front.py",
        """
        plugins, is_warm = [], False
        def warm_up():
            global is_warm
            if not is_warm:
                is_warm = True
                import plugin
            return plugins
        """,
    )
    project.write("site-packages/plugin.py", "import front\nfront.plugins.append(__name__)")
    text = (
        "import front\nfront.warm_up()\nwith mp.Pool(1) as pool: print(pool.apply(front.warm_up))"
    )
    assert run(ARRIVED + text).lines == ["['plugin']"]


def test_setup_function_runs_in_each_kind_of_worker(project, way):
    if way == "stock_spawn":
        pytest.skip("stock spawn keeps its meaning")
    text = """
        import spawnsafe
        @spawnsafe.register_setup
        def connect():
            global database
            database = "connected"
        def work():
            return database
        with context.Pool(1) as pool:
            print(pool.apply(work), "database" in globals())
        process = context.Process(target=lambda: print(work()))
        process.start()
        process.join()
    """
    assert project.by(way, text).lines == ["connected False", "connected"]


def test_start_while_another_thread_changes_a_global(run):
    result = run(
        """
        import multiprocessing as mp, threading
        class Item:
            pass
        table, done = {n: Item() for n in range(3000)}, threading.Event()
        def churn():
            while not done.wait(0.0001):
                table[object()] = Item()
        threading.Thread(target=churn).start()
        try:
            for _ in range(3):
                with mp.Pool(1) as pool:
                    print(pool.apply(lambda: len(table) >= 3000))
        finally:
            done.set()
        """
    )
    assert result.lines == ["True"] * 3


@posix_only
def test_arena_that_cannot_be_written_falls_back_to_the_pipe(run, method):
    pytest.importorskip("numpy")
    result = run(
        """
        import multiprocessing as mp, numpy, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        array = numpy.ones(500_000)
        with mp.Pool(2) as pool:
            print(pool.apply(lambda: int(array.sum())))
        """,
        method,
    )
    assert result.lines == ["500000"]
