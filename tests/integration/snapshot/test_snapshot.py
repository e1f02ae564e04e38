"""What a snapshot holds and leaves out, and the public ways to correct that."""

import pytest
from harness import posix_only, programs_beside

import spawnsafe

read_program = programs_beside(__file__)

# Prints what arrived, without naming any of it in a way that would make it travel.
ARRIVED = read_program("arrived")


@pytest.fixture
def run(project):
    project.write("site-packages/probe.py", read_program("program_probe"))
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    return lambda text, method="spawn", **options: project.run(text, method, env=env, **options)


def test_heavy_global_travels_only_if_code_can_name_it(run):
    text = read_program("heavy_global_travels_only")
    names = "small,unused,called,quoted,top_level,in_main"
    result = run(ARRIVED + text, stdin=names.encode())
    assert result.lines == ["100000", "['small', 'called', 'quoted']"]


def test_pruned_global_says_how_to_keep_it(run):
    text = read_program("pruned_global_says_how")
    failed = run(ARRIVED + text.replace("KEEP", ""))
    assert failed.status == 1
    assert "big did not reach this worker" in failed.err
    assert "spawnsafe.keep('big')" in failed.err
    assert run(ARRIVED + text.replace("KEEP", "spawnsafe.keep('big')")).lines == ["1000000"]


def test_later_task_brings_a_pruned_global_with_it(run):
    text = read_program("later_task_brings_pruned")
    assert run(ARRIVED + text).lines == ["[] 1000000"]


def test_exclude(project, run):
    project.write("settings.py", "token = 'secret'")
    result = run(read_program("exclude"))
    assert result.status == 1
    assert (
        "settings.token did not reach this worker.\n  spawnsafe.exclude() named it." in result.err
    )


@pytest.mark.slow
def test_loader_takes_only_what_its_dataset_names(run):
    pytest.importorskip("torch")
    text = read_program("loader_takes_only_what")
    assert run(ARRIVED + text).lines == ["[[['table'], 100000]]"]


def test_adapter_and_setup_function_reach_nested_workers(run, method):
    result = run(
        read_program("adapter_setup_function_reach"),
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
        read_program("one_snapshot_serves_pool"),
        method,
    )
    assert result.lines == ["1", "2", "4"]


def test_librarys_generator_that_nobody_seeds_is_copied_as_under_fork(project):
    project.write("site-packages/ids.py", "import random\nsource = random.Random()")
    text = read_program("librarys_generator_nobody_seeds")
    assert project.run(text).lines == ["True"]


def test_no_call_of_a_librarys_python_function_is_repeated(project, run):
    """A library's setter hides its state in a closure. Its other functions have side effects."""
    project.write("site-packages/device.py", read_program("no_call_device"))
    result = run(read_program("no_call_librarys_python"))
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
        f"{folder}/shelf/__init__.py", "import os\nIMPORTED_IN = [os.getpid() << 40]\nLEVEL = 1"
    )
    project.write("target/shelf-1.0.dist-info/RECORD", "shelf/__init__.py,,")
    text = read_program("package_imported_if_installed", folder=repr(folder))
    assert project.run(text, env=marks).lines == [f"({is_imported}, 2)"]


def test_worker_repeats_the_imports_that_a_library_made_later(project, run):
    """The flag would otherwise say that a plugin is there which is not."""
    project.write("site-packages/front.py", read_program("worker_repeats_front"))
    project.write("site-packages/plugin.py", "import front\nfront.plugins.append(__name__)")
    text = (
        "import front\nfront.warm_up()\nwith mp.Pool(1) as pool: print(pool.apply(front.warm_up))"
    )
    assert run(ARRIVED + text).lines == ["['plugin']"]


def test_setup_function_runs_in_each_kind_of_worker(project, way):
    if way == "stock_spawn":
        pytest.skip("stock spawn keeps its meaning")
    text = read_program("setup_function_runs_each")
    assert project.by(way, text).lines == ["connected False", "connected"]


def test_start_while_another_thread_changes_a_global(run):
    result = run(read_program("start_while_another_thread"))
    assert result.lines == ["True"] * 3


@posix_only
def test_payload_file_that_cannot_be_written_falls_back_to_the_pipe(run, method):
    pytest.importorskip("numpy")
    result = run(
        read_program("payload_file_cannot_be_written"),
        method,
    )
    assert result.lines == ["500000"]
