"""Every program in tests/parity prints what it prints under fork.

A case is NAME.py, or NAME/main.py. NAME.out is its output under stock fork; in `beyond`, where
fork fails, it is written by reasoning. A line `# needs: torch, posix` says what a case requires.
"""

import importlib.util
import re
import shutil
import sys

import pytest
from harness import METHODS, ROOT, WINDOWS, linux_only, under

FOLDER = ROOT / "tests" / "parity"
CASES = sorted(
    str(out.relative_to(FOLDER).with_suffix("").as_posix()) for out in FOLDER.glob("*/*.out")
)


def script_of(case):
    return FOLDER / case / "main.py" if (FOLDER / case).is_dir() else FOLDER / f"{case}.py"


LIGHT = [
    case for case in CASES if not re.search("# needs:.*torch", script_of(case).read_text("utf-8"))
]
FORK = """
import multiprocessing.context as context
context._default_context._default_context = context._concrete_contexts["fork"]
"""
NO_FORK = """
import os, sys
root = os.environ.setdefault("ROOT_PID", str(os.getpid()))
def refuse(event, _):
    if event == "os.fork" and root == str(os.getpid()):
        raise RuntimeError("the program's own process forked")
sys.addaudithook(refuse)
"""
# Each needs a hash seed, or a record of its libraries, from before the program's first line.
NEED_RUN = {"core/string_hash_agrees_with_parent", "library/installed_library_state"}
NEED_RUN |= {"library/standard_library_settings", "library/sqlite_connections"}
NEED_RUN |= {"second_run/numba_typed_dict_at_module_level"}
NEED_RUN |= {"second_run/setter_at_top_overridden_in_main"}
# They show whether a module's top level runs again, which an installed library's does.
COUNT_IMPORTS = {"core/import_side_effects_happen_once", "language/imports_of_every_kind"}
READ_THEIR_FILES = {"core/module_source_edited_during_run", "core/module_loaded_from_a_file_path"}
# They are about the record of libraries, which only `run` has whole, and not about the platform.
OF_LIBRARIES = ("library_state/", "own_project/", "django/", "passing/")
VARIED = [case for case in LIGHT if not case.startswith(OF_LIBRARIES)]


def prepare(project, case):
    """Copy a case into the project, and return its expected output."""
    source = FOLDER / case
    if source.is_dir():
        shutil.copytree(source, project.folder, dirs_exist_ok=True)
    else:
        shutil.copyfile(source.with_suffix(".py"), project.folder / "main.py")
    text = (project.folder / "main.py").read_text(encoding="utf-8")
    for need in (
        "".join(re.findall(r"^# needs: (.+)$", text, re.MULTILINE)).replace(",", "").split()
    ):
        if WINDOWS if need == "posix" else importlib.util.find_spec(need) is None:
            pytest.skip(f"needs {need}")
        if need == "multiprocess" and sys.version_info >= (3, 15):
            pytest.skip("dill, which multiprocess uses, fails on 3.15 under fork too")
    return source.with_suffix(".out").read_text(encoding="utf-8")


def check(result, expected):
    assert result.status == 0, result.err
    assert result.out == expected, result.err
    assert "spawnsafe" not in result.err
    assert "leaked" not in result.err
    assert "sitecustomize" not in result.err


def customised(project, text):
    return {"PYTHONPATH": str(project.write("../site/sitecustomize.py", text).parent)}


@pytest.fixture
def project(project):
    (project.folder / "case").mkdir()
    return type(project)(project.folder / "case")


def pairs():
    """Importing large libraries is most of the suite's time, so most such cases use one method."""
    for place, case in enumerate(CASES):
        for method in METHODS:
            if case in VARIED or "tensors" in case or method == METHODS[place % len(METHODS)]:
                yield case, method


@pytest.mark.parametrize(("case", "method"), list(pairs()))
def test_matches_fork(project, case, method):
    """Under `run`, with forking of the program forbidden."""
    expected = prepare(project, case)
    check(project.python(*under(method), "main.py", env=customised(project, NO_FORK)), expected)


@linux_only
@pytest.mark.parametrize("case", [case for case in LIGHT if not case.startswith("beyond/")])
def test_recorded_output_is_forks(project, case):
    """The oracle is what this very interpreter prints under stock fork."""
    expected = prepare(project, case)
    result = project.python("main.py", env=customised(project, FORK))
    assert (result.status, result.out) == (0, expected), result.err


@linux_only
@pytest.mark.parametrize(
    "case", [*VARIED, "ml/private_and_shared_tensors", "ml/open_archives_and_mmap"]
)
def test_matches_fork_as_on_macos(project, case):
    """With no start method given, no memfd, no /proc and no template."""
    expected = prepare(project, case)
    env = {"PYTHONPATH": str(ROOT / "tests" / "support" / "like_macos")}
    check(project.python(*under(None), "main.py", env=env), expected)


@pytest.mark.parametrize("case", [case for case in VARIED if case not in NEED_RUN])
def test_matches_fork_when_installed_after_the_imports(project, case):
    """With `install()` added to the script, just after its last top-level import."""
    expected = prepare(project, case)
    main = project.folder / "main.py"
    text = main.read_text(encoding="utf-8")
    end = list(re.finditer(r"^(import|from) .*\n", text, re.MULTILINE))[-1].end()
    added = 'import spawnsafe; spawnsafe.install("spawn")\n'
    main.write_text(text[:end] + added + text[end:], encoding="utf-8")
    check(project.python("main.py", env=customised(project, NO_FORK)), expected)


def modules_of(case):
    """Return the modules and packages that lie beside a case's main.py."""
    beside = sorted((FOLDER / case).iterdir()) if (FOLDER / case).is_dir() else []
    found = (one for one in beside if one.suffix == ".py" or (one / "__init__.py").exists())
    return [one.name for one in found if one.name != "main.py"]


WITH_MODULES = [case for case in CASES if modules_of(case) and case not in READ_THEIR_FILES]


@pytest.mark.parametrize("folder", ["editable", "site-packages"])
@pytest.mark.parametrize("case", WITH_MODULES)
def test_matches_fork_with_its_modules_installed(project, case, folder):
    """`pip install -e` leaves a project in a folder that is only added to the path."""
    if folder == "site-packages" and case in COUNT_IMPORTS:
        pytest.skip("each worker imports a library")
    expected = prepare(project, case)
    target = project.folder.parent / folder
    target.mkdir()
    for name in modules_of(case):
        shutil.move(project.folder / name, target)
    result = project.python(*under("spawn"), "main.py", env={"PYTHONPATH": str(target)})
    check(result, expected)
