"""Every program in tests/parity prints what it prints under fork."""

import re
import shutil
import zlib

import pytest
from harness import METHODS, ROOT, linux_only, under
from parity_cases import CASES, FOLDER, FORK, NO_FORK, needs_of, prepare

# Those in `compiled` each show one adapter, and take as long to import as torch does.
LIGHT = [c for c in CASES if "torch" not in needs_of(c) and not c.startswith("compiled/")]
# Each needs a hash seed, or a recorder of calls, from before the program's first line.
NEED_RUN = {"core/string_hash_agrees_with_parent", "library_state/lxml_default_parser_at_top_level"}
NEED_RUN |= {"library_state/pyarrow_extension_type_at_top_level"}
NEED_RUN |= {"second_run/numba_typed_dict_at_module_level"}
# They are right after a late install, which cannot know that: they name `hash`.
WARN_IF_LATE = {"handles/numbers_that_hooks_replace", "library/odd_standard_objects"}
# They show whether a module's top level runs again, which an installed library's does.
COUNT_IMPORTS = {"core/import_side_effects_happen_once", "language/imports_of_every_kind"}
READ_THEIR_FILES = {"core/module_source_edited_during_run", "core/module_loaded_from_a_file_path"}
READ_THEIR_FILES |= {"passing/pytest_forked_tests"}
# Only Linux has epoll, and tells which pages of a map have been used.
NEED_LINUX = {"handles/numbers_held_in_every_way", "data_safety/untouched_maps"}
# They are about the state of libraries, and not about the platform.
OF_LIBRARIES = ("library_state/", "own_project/", "django/", "passing/")
VARIED = [case for case in LIGHT if not case.startswith(OF_LIBRARIES)]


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


def cases_and_methods():
    """Yield each case with one start method, and those that are quick with the other one too.

    A checksum of the name picks the first method, and the half of the quick cases that the default
    tier has, so that a new case changes no other's.
    """
    for case in CASES:
        checksum = zlib.crc32(case.encode())
        first = METHODS[checksum % len(METHODS)]
        is_quick = set(needs_of(case)) <= {"posix", "numpy"} and checksum & 2
        for method in METHODS:
            if method == first or case in VARIED or "tensors" in case:
                marks = [] if method == first and is_quick else [pytest.mark.slow]
                yield pytest.param(case, method, marks=marks)


@pytest.mark.parametrize(("case", "method"), list(cases_and_methods()))
def test_matches_fork(project, case, method):
    """Under `run`, with forking of the program forbidden."""
    expected = prepare(project, case)
    check(project.python(*under(method), "main.py", env=customised(project, NO_FORK)), expected)


@linux_only
@pytest.mark.parametrize("case", [case for case in LIGHT if not case.startswith("beyond/")])
@pytest.mark.variation
def test_recorded_output_is_forks(project, case):
    """The oracle is what this very interpreter prints under stock fork."""
    expected = prepare(project, case)
    result = project.python("main.py", env=customised(project, FORK))
    assert (result.status, result.out) == (0, expected), result.err


@linux_only
@pytest.mark.parametrize(
    "case", [*VARIED, "ml/private_and_shared_tensors", "ml/open_archives_and_mmap"]
)
@pytest.mark.variation
def test_matches_fork_as_on_macos(project, case):
    """With no start method given, no memfd, no /proc and no fork server."""
    if case in NEED_LINUX:
        pytest.skip("needs what only Linux has")
    expected = prepare(project, case)
    env = {"PYTHONPATH": str(ROOT / "tests" / "support" / "like_macos")}
    check(project.python(*under(None), "main.py", env=env), expected)


@pytest.mark.parametrize("case", [case for case in LIGHT if case not in NEED_RUN])
@pytest.mark.variation
def test_matches_fork_when_installed_late(project, case):
    """With `install()` added to the script, after its imports or its set-up of a library."""
    expected = prepare(project, case)
    main = project.folder / "main.py"
    text = main.read_text(encoding="utf-8")
    guard = re.search(r"^if __name__ == .__main__.:", text, re.MULTILINE)
    imports = list(re.finditer(r"^(import|from) .*\n", text, re.MULTILINE))
    end = guard.start() if guard and case.startswith(OF_LIBRARIES) else imports[-1].end()
    added = 'import spawnsafe; spawnsafe.install("spawn")\n'
    main.write_text(text[:end] + added + text[end:], encoding="utf-8")
    result = project.python("main.py", env=customised(project, NO_FORK))
    if case in WARN_IF_LATE:
        assert (result.status, result.out) == (0, expected), result.err
        assert result.err.count("NotCarriedWarning") == 1
    else:
        check(result, expected)


def modules_of(case):
    """Return the modules and packages that lie beside a case's main.py."""
    beside = sorted((FOLDER / case).iterdir()) if (FOLDER / case).is_dir() else []
    found = (one for one in beside if one.suffix == ".py" or (one / "__init__.py").exists())
    return [one.name for one in found if one.name != "main.py"]


WITH_MODULES = [case for case in CASES if modules_of(case) and case not in READ_THEIR_FILES]


@pytest.mark.parametrize("folder", ["editable", "site-packages"])
@pytest.mark.parametrize("case", WITH_MODULES)
@pytest.mark.variation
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
