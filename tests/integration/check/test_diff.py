"""`check --diff` gives a patch that git applies, and after which stock spawn has fork's output."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from checking import CHECK, check, stock, with_pool
from harness import environment, execute, linux_only, programs_beside
from parity_cases import prepare

TWO_GLOBALS = programs_beside(__file__)("two_globals")
MENDED = [
    "core/argparse_options_stored_in_globals",
    "core/context_variable_and_thread_local",
    "core/definitions_under_the_main_guard",
    "core/environment_changed_between_pools",
    "core/import_side_effects_happen_once",
    "core/lock_dropped_by_parent_after_start",
    "core/logging_configured_in_main",
    "core/namedtuple_under_another_name",
    "core/no_main_guard",
    "core/numpy_global_seed_inherited",
    "core/sentinel_identity_in_process_arguments",
    "core/recursion_limit_raised_by_parent",
    "core/shared_value_and_lock_in_globals",
]

pytestmark = pytest.mark.skipif(shutil.which("git") is None, reason="needs git")


def apply_patch(project):
    """Apply what `--diff` prints, and return that. The command itself must change no file."""
    before = {path: path.read_bytes() for path in project.folder.rglob("*.py")}
    command = [sys.executable, *CHECK, "--diff", "main.py"]
    done = subprocess.run(command, cwd=project.folder, env=environment(), capture_output=True)
    assert done.returncode == 1, done.stderr
    assert {path: path.read_bytes() for path in before} == before
    if done.stdout:
        applied = execute(
            ["git", "apply", "--whitespace=nowarn"], project.folder, stdin=done.stdout
        )
        assert applied.lines == []
    return done.stdout


@pytest.mark.variation
@pytest.mark.parametrize("case", MENDED)
def test_parity_program(project, case):
    expected = prepare(project, case)
    own = set(project.folder.iterdir())
    apply_patch(project)
    for method in ["spawn", "fork"] if sys.platform == "linux" else ["spawn"]:
        for written in filter(Path.is_file, set(project.folder.iterdir()) - own):
            written.unlink()
        assert stock(project, method).out == expected


@pytest.mark.parametrize(
    ("head", "encoding", "newline"),
    [("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n", "latin-1", "\n")],
)
def test_two_globals_share_a_class_that_keeps_the_initializer(project, head, encoding, newline):
    path = project.folder / "main.py"
    path.write_text(f"{head}{TWO_GLOBALS}# café", encoding=encoding, newline=newline)
    apply_patch(project)
    assert stock(project, "spawn").lines == ["ready", "[7]"]
    assert check(project) == []
    contents = path.read_bytes()
    assert contents.endswith("# café".encode(encoding.removesuffix("-sig")))
    assert contents.startswith(b"\xef\xbb\xbf") == (encoding == "utf-8-sig")
    assert contents.count(b"\r\n") == contents.count(b"\n") * (newline == "\r\n")


@pytest.mark.parametrize(("value", "is_sure"), [("5", True), ("start", False)])
def test_a_mock_is_repeated_only_if_an_import_has_its_values(project, value, is_sure):
    text = f"""
    import multiprocessing, time
    from unittest import mock
    def now(): return time.time()
    if __name__ == "__main__":
        start = 5
        with mock.patch("time.time", return_value={value}), multiprocessing.Pool(1) as pool:
            print(pool.apply(now))
    """
    (finding,) = check(project, text=text)
    assert (finding["path"], bool(finding["rewrite"]["define"])) == ("time.time", is_sure)
    assert bool(apply_patch(project)) == is_sure
    assert (stock(project, "spawn").lines == ["5"]) == is_sure


def test_a_setting_that_is_made_on_a_condition_is_not_repeated(project):
    guarded = "if multiprocessing.cpu_count():\n    calendar.setfirstweekday(6)"
    text = with_pool("import calendar", guarded, "return calendar.firstweekday()")
    (finding,) = check(project, text=text)
    assert finding["rewrite"]["define"] is None


def test_a_lambda_whose_variable_changes_later_is_left_alone(project):
    text = """
    import multiprocessing
    def main():
        scale = 1
        process = multiprocessing.Process(target=lambda: print(scale))
        scale = 2
        process.start()
    if __name__ == "__main__":
        main()
    """
    project.write("main.py", text)
    assert apply_patch(project) == b""


@linux_only
@pytest.mark.parametrize(("argument", "is_dropped"), [("lambda: 1", True), ("sys.stdin", False)])
def test_a_request_for_fork_goes_only_with_all_other_faults(project, argument, is_dropped):
    text = f"""
    import multiprocessing, sys
    if __name__ == "__main__":
        argument = {argument}
        process = multiprocessing.get_context("fork").Process(target=id, args=(argument,))
        process.start(); process.join(); print(process.exitcode)
    """
    project.write("main.py", text)
    apply_patch(project)
    assert ('"fork"' not in (project.folder / "main.py").read_text()) == is_dropped
    assert stock(project, "spawn").lines == ["0"]


def test_a_second_patch_extends_the_class_of_the_first(project):
    guarded = "A = 1\nB = len(open('b').read())\ncalendar.setfirstweekday(B)"
    task = "return A, B, calendar.firstweekday()"
    project.write("main.py", with_pool("import calendar\nA = B = 0", guarded, task))
    for contents in ("", "bb"):
        (project.folder / "b").write_text(contents)
        apply_patch(project)
    assert (project.folder / "main.py").read_text().count("class WorkerSetup") == 1
    assert stock(project, "spawn").lines == ["(1, 2, 2)"]
