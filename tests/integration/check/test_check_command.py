"""The `check` command: its status, its formats, and how a finding is silenced."""

import json
import os
import signal
import subprocess
import sys

import pytest
from checking import CHECK, check, summary, with_pool
from harness import WINDOWS, ends, environment, posix_only, require

CHANGED = with_pool("A = 1", "A = 2", "return A")
HOSTILE = "[red]x[/red] :smile: \x1b[2J\n::error::a\r::warning::b ##[error]c %0A \u4e16"


def test_a_clean_program_runs_once_with_its_arguments(project):
    top = "import sys\ndef note(): open('log', 'a').write('ran\\n')"
    project.write("main.py", with_pool(top, "note(); print(sys.argv[1:])", "note()"))
    lines = project.python(*CHECK, "main.py", "--format", "x").lines
    summary = (
        "spawnsafe check: No findings, in 1 worker."
        " Other options or input may lead to code that this run skipped."
    )
    assert lines == ["['--format', 'x']", "None", summary]
    assert (project.folder / "log").read_text().split() == ["ran", "ran"]


def test_an_effect_at_import_is_found_and_not_repeated(project):
    text = with_pool("with open('log', 'a') as log: log.write('ran')", "", "return 1")
    assert summary(check(project, text=text)) == ["SS207 __main__"]
    assert (project.folder / "log").read_text() == "ran"


@posix_only
def test_a_reader_that_has_gone_gives_no_traceback(project):
    project.write("main.py", with_pool("A = 1", "A = 2", "return A").replace("print(", "str("))
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, *CHECK, "main.py"]
        done = subprocess.run(
            command, cwd=project.folder, env=environment(), stdout=pipe, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (1, b"")


def test_text(project):
    project.write("main.py", CHANGED)
    result = project.python(*CHECK, "main.py")
    assert (result.status, result.err) == (1, "")
    assert result.out.splitlines()[2:7] == [
        "main.py:6: SS201 Worker code uses A, which differs after a fresh import.",
        "    Under fork:  2",
        "    Under spawn: 1",
        "    The worker uses it at main.py:4.",
        "    The worker is started at main.py:7.",
    ]


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        (["missing.py"], "", "no such file"),
        (["-m", "missing"], "", "exited with status 1"),
        (["-c", "raise SystemExit(3)"], "", "exited with status 3"),
        (["--format", "xml", "a.py"], "", "invalid choice"),
        ([], "", "give a SCRIPT"),
        (["-c", "pass"], "[tool", "cannot be read"),
        (["-c", "pass"], "[tool.spawnsafe]\nignore = 'SS101'", "must be a list"),
        (["-c", "pass"], "[tool.spawnsafe]\nignore = ['SS999']", "neither a code"),
        (["-c", "pass"], "[tool.spawnsafe]\nignores = []", "is no setting"),
    ],
)
def test_status_is_2_if_it_could_not_check(project, arguments, settings, words):
    project.write("pyproject.toml", settings)
    result = project.python(*CHECK, *arguments)
    assert result.status == 2
    assert words in result.out + result.err
    assert "Traceback" not in result.err


def test_findings_outlive_a_program_that_dies(project):
    project.write("main.py", CHANGED + "    import os; os._exit(5)\n")
    result = project.python(*CHECK, "--format", "json", "main.py")
    report = json.loads(result.out)
    assert (result.status, summary(report["findings"])) == (1, ["SS201 A"])
    assert "status 5" in report["problems"][0]


@pytest.mark.parametrize(
    ("old", "new", "settings", "count"),
    [
        ("A = 2", "A = 2  # spawnsafe: ignore", "", 0),
        ("return A", "return A  # spawnsafe: ignore[SS101, SS201]", "", 0),
        ("A = 2", "A = 2  # spawnsafe: ignore[SS101]", "", 1),
        ("A = 2", "A = 2; '# spawnsafe: ignore'", "", 1),
        ("", "", "ignore = ['SS2']", 0),
        ("", "", "per-file-ignores = {'m*.py' = ['SS201']}", 0),
        ("", "", "per-file-ignores = {'other.py' = ['SS201']}", 1),
    ],
)
def test_silencing(project, old, new, settings, count):
    project.write("pyproject.toml", f"[tool.spawnsafe]\n{settings}")
    assert len(check(project, text=CHANGED.replace(old, new))) == count


@pytest.fixture
def hostile(project):
    guarded = f"A[{HOSTILE!r}] = {HOSTILE!r}"
    project.write("a,b.py", with_pool("A = {}", guarded, "return len(A)"))
    return project


def test_the_programs_text_does_not_steer_a_terminal(hostile):
    env = {"FORCE_COLOR": "1", "NO_COLOR": "1", "PYTHONIOENCODING": "cp1252", "COLUMNS": "20"}
    result = hostile.python(*CHECK, "a,b.py", env=env)
    assert (result.status, result.err) == (1, "")
    assert "[red]x[/red] :smile: \\x1b[2J\\n::error::a" in result.out
    assert "\\u4e16" in result.out
    assert "\x1b" not in result.out


def test_in_colour_it_is_no_markup_either(hostile):
    result = hostile.python(
        *CHECK, "a,b.py", env={"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm"}
    )
    assert "[red]x[/red] :smile: \\x1b[2J" in result.out
    assert WINDOWS or "\x1b[1;31mSS203" in result.out


def test_the_programs_text_is_no_workflow_command(hostile):
    with (hostile.folder / "a,b.py").open("a") as file:
        file.write(f"    print({HOSTILE!a})\n")
    result = hostile.python(*CHECK, "--format", "github", "a,b.py")
    (line,) = result.out.splitlines()
    assert line.startswith("::error file=a%2Cb.py,line=6,title=SS203::Worker code uses")
    assert "%250A" in line
    assert "##[" not in result.out + result.err
    assert "| ::error::a" in result.err
    assert not any(one.lstrip().startswith("::") for one in result.err.splitlines())


def test_programs_beneath_it_are_checked_too(project):
    project.write("main.py", CHANGED)
    code = "import subprocess, sys; subprocess.run([sys.executable, 'main.py'], check=True)"
    assert summary(check(project, "-c", code)) == ["SS201 A"]


@posix_only
def test_being_terminated_leaves_no_process_and_no_folder(project):
    project.write("main.py", "import os, time; print(os.getpid(), flush=True); time.sleep(200)")
    (project.folder / "tmp").mkdir()
    env = environment({"TMPDIR": str(project.folder / "tmp")})
    command = [sys.executable, *CHECK, "main.py"]
    with subprocess.Popen(command, cwd=project.folder, env=env, stdout=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        process.send_signal(signal.SIGTERM)
        assert b"killed by signal 15" in process.stdout.read()
    assert (process.returncode, ends(pid), os.listdir(project.folder / "tmp")) == (2, True, [])


def test_when_no_worker_starts_it_says_so_and_can_be_made_to_fail(project):
    project.write("main.py", "")
    result = project.python(*CHECK, "main.py")
    assert (result.status, "Nothing was checked" in result.out) == (0, True)
    assert project.python(*CHECK, "--require-workers", "main.py").status == 2


def test_a_second_script_is_only_an_argument(project):
    project.write("a.py", "")
    assert "b.py is only an argument of a.py" in project.python(*CHECK, "a.py", "b.py").err


def test_a_pool_from_get_context_is_no_finding(project):
    text = "import spawnsafe\nwith spawnsafe.get_context().Pool(1) as p: p.apply(lambda: lambda: 1)"
    assert check(project, text=text) == []


def test_settings_with_a_bom_and_codes_in_lower_case(project):
    settings = "[tool.spawnsafe]\r\nignore = ['ss201']\r\n"
    (project.folder / "pyproject.toml").write_text(settings, encoding="utf-8-sig")
    assert check(project, text=with_pool("A = 1", "A = 2", "return A")) == []


def test_long_values_are_shown_where_they_differ(project):
    project.write(
        "main.py", with_pool("A = 'x' * 300 + 'old'", "A = 'x' * 300 + 'new'", "return A")
    )
    shown = project.python(*CHECK, "main.py").out
    assert "Under fork:  ...xxx" in shown
    assert "xnew'\n" in shown and "xold'\n" in shown


@posix_only
def test_what_goes_wrong_only_under_forkserver(project):
    text = """
    import multiprocessing, os
    def task(): return os.environ["STAGE"], os.getppid()
    if __name__ == "__main__":
        for os.environ["STAGE"] in "ab":
            with multiprocessing.Pool(1) as pool:
                pool.apply(task)
        process = multiprocessing.Process()
        process.start()
        os.waitpid(process.pid, 0)
    """
    project.write("main.py", text)
    findings = check(project, "--start-method", "spawn", "main.py")
    assert summary(findings) == [
        "SS401 os.environ['STAGE']",
        "SS402 os.getppid",
        "SS402 os.waitpid",
    ]
    assert {platform for one in findings for platform in one["platforms"]} == {
        "Linux from Python 3.14"
    }


@pytest.mark.slow
def test_a_notebook(project):
    require("IPython")
    texts = ["import multiprocessing\ndef task(): pass", "multiprocessing.Pool(1).apply(task)"]
    cells = [{"cell_type": "code", "source": [text]} for text in texts]
    project.write("a.ipynb", json.dumps({"cells": cells}))
    (finding,) = check(project, "a.ipynb")
    assert (finding["code"], finding["file"], finding["line"]) == ("SS106", "a.ipynb[cell 1]", 2)
