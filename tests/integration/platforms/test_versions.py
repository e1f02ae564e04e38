"""Other releases of CPython, imitated by changing this one's standard library."""

import multiprocessing
import shutil
from pathlib import Path

import pytest
from harness import RUN, posix_only, programs_beside

read_program = programs_beside(__file__)


def with_renamed(project, *names):
    """Return the variables for a Python whose `multiprocessing` has other names for these."""
    copy = project.folder / "site-packages" / "multiprocessing"
    shutil.copytree(Path(multiprocessing.__file__).parent, copy, ignore=lambda *_: ["__pycache__"])
    for path in copy.glob("*.py"):
        text = path.read_text("utf-8")
        for name in names:
            text = text.replace(name, f"{name}_renamed")
        path.write_text(text, "utf-8")
    return {"PYTHONPATH": str(copy.parent)}


@pytest.mark.parametrize("call", ["install", "get_context"])
def test_one_message_at_the_start_lists_every_missing_name(project, call):
    env = with_renamed(project, "_actual_context", "_quick_put")
    code = f"import multiprocessing, spawnsafe; spawnsafe.{call}(); print('went on')"
    result = project.python("-c", code, env=env)
    assert (result.status, result.out, result.err.count("RuntimeError")) == (1, "", 1)
    names = "multiprocessing.context._actual_context, multiprocessing.pool._quick_put."
    assert f"which are missing: {names}\n  Upgrade spawnsafe" in result.err


def test_name_that_is_missing_from_a_later_import_stops_the_first_start(project):
    env = with_renamed(project, "_number_left")
    code = "import multiprocessing; print('imported'); multiprocessing.Pool(1)"
    result = project.python(*RUN, "-c", code, env=env)
    assert (result.status, result.out) == (1, "imported\n")
    assert "which are missing: multiprocessing.pool._number_left." in result.err


def test_check_imports_nothing_and_is_not_misled_by_a_patch(project):
    code = """
    import sys
    from spawnsafe._compat import requirements
    before = set(sys.modules)
    requirements.check_python()
    print(set(sys.modules) - before)
    import multiprocessing.pool
    multiprocessing.pool.Pool = multiprocessing.pool.ThreadPool = None
    requirements.check_python()
    """
    assert project.script(code).lines == ["set()"]


@posix_only
def test_hooks_run_and_signals_arrive_where_processes_have_no_after_fork(project):
    site = project.write("site-packages/sitecustomize.py", read_program("early_3_10")).parent
    result = project.run(read_program("fork_hook"), env={"PYTHONPATH": str(site)})
    assert result.lines == ["['hook', 'setup'] set()"]


@posix_only
@pytest.mark.parametrize(("module", "is_spawned"), [("mpi4py", False), ("mpi4py.MPI", True)])
def test_fork_server_never_imports_the_module_that_initialises_mpi(project, module, is_spawned):
    project.write("site-packages/mpi4py/__init__.py", "")
    note = "import os\nwith open('importers', 'a') as file: print(os.getpid(), file=file)"
    project.write("site-packages/mpi4py/MPI.py", note)
    code = f"""
    import multiprocessing, os, psutil, {module}
    worker = multiprocessing.Process(target=lambda: print(psutil.Process().ppid(), {module}))
    worker.start()
    worker.join()
    print(os.getpid(), worker.pid)
    """
    env = {"PYTHONPATH": str(project.folder / "site-packages")}
    in_worker, pids = (line.split() for line in project.run(code, "forkserver", env=env).lines)
    assert (in_worker[0] == pids[0]) == is_spawned
    assert not is_spawned or (project.folder / "importers").read_text().split() == pids
