"""`spawnsafe run` gives a program what `python` would."""

import os
import shutil
import signal
import sys
import sysconfig
import zipfile

import pytest
from harness import RUN, WINDOWS, ends, execute, posix_only, programs_beside, under, windows_only

import spawnsafe

read_program = programs_beside(__file__)

REPORT = read_program("report")
ARGUMENTS = ["-m", "--help", "x y", "--", "-h", ""]


def lay_out(project):
    for name in ("main.py", "folder/__main__.py", "package/__main__.py", "package/tool.py"):
        project.write(name, REPORT)
    project.write("package/__init__.py", "")
    with zipfile.ZipFile(project.folder / "app.zip", "w") as archive:
        archive.writestr("__main__.py", REPORT)


PROGRAMS = [["main.py"], ["folder"], ["app.zip"], ["-m", "package"], ["-m", "package.tool"]]


@pytest.mark.parametrize("program", PROGRAMS, ids=" ".join)
def test_program_sees_what_python_gives_it(project, program):
    """Arguments, path, globals, stdin and environment are the same with and without us."""
    lay_out(project)
    plain = project.python(*program, *ARGUMENTS, stdin=b"typed")
    assert "typed" in plain.out
    assert project.python(*RUN, *program, *ARGUMENTS, stdin=b"typed").lines == plain.lines


@pytest.mark.parametrize("program", PROGRAMS, ids=" ".join)
def test_every_kind_of_program_has_workers(project, program):
    lay_out(project)
    assert project.python(*under("spawn"), *program, "--pool").lines[-1] == "['cafécafé']"


@pytest.mark.parametrize(
    ("head", "encoding", "newline"),
    [("", "utf-8-sig", "\n"), ("", "utf-8", "\r\n"), ("# coding: latin-1\n", "latin-1", "\n")],
)
def test_script_may_be_saved_in_any_way(project, head, encoding, newline):
    """A BOM, CRLF or a coding line, in a script that a worker must also run again."""
    text = f"""{head}import sqlite3
from multiprocessing import Pool
database = sqlite3.connect(":memory:")
def work(_):
    return database.execute("select 'é'").fetchone()[0]
if __name__ == "__main__":
    with Pool(1) as pool:
        print(pool.map(work, [0]))
"""
    (project.folder / "main.py").write_bytes(text.replace("\n", newline).encode(encoding))
    assert project.python(*under("spawn"), "main.py").lines == ["['é']"]


def test_path_with_spaces_and_other_letters(project, method):
    project.write("my dätä 数据/helper.py", "VALUE = 1")
    script = project.write("my dätä 数据/tr äin.py", read_program("path_spaces_tr"))
    assert project.python(*under(method), script).lines == ["(2, 1)"]


@pytest.mark.parametrize(
    "text",
    [
        "raise SystemExit(7)",
        "raise SystemExit('text')",
        "def f(): 1 / 0\nf()",
        "def (",
        "import bad",
    ],
)
def test_failure_looks_as_it_does_under_python(project, text):
    """The status and the traceback are Python's own, also for an error inside an import."""
    project.write("bad.py", "import no_such_module")
    plain = project.script(text)
    assert plain.status != 0
    assert project.run(text) == plain


def test_warning_from_an_import_points_at_the_importer(project):
    project.write("old.py", "import warnings\nwarnings.warn('old', stacklevel=2)")
    plain = project.script("import old")
    assert "main.py:1" in plain.err
    assert project.run("import old") == plain


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "missing.py"),
        (["-m", "missing"], "No module named missing"),
        (["--start-method", "thread", "main.py"], "unknown start method 'thread'"),
        (["--start-method=forks", "main.py"], "unknown start method 'forks'"),
        (["--loud", "main.py"], "--loud"),
        ([], "give a SCRIPT"),
        (["-m"], "give a SCRIPT"),
    ],
)
def test_bad_command_gets_one_error(project, arguments, cause):
    project.write("main.py", "print('ran')")
    result = project.python(*RUN, *arguments)
    assert result.status != 0
    assert result.out == ""
    assert cause in result.err.splitlines()[-1]
    assert "Traceback" not in result.err


@windows_only
def test_forkserver_is_refused_on_windows(project):
    result = project.run("print('ran')", "forkserver")
    assert (result.status, result.out) == (2, "")
    assert "does not exist on Windows" in result.err


def test_hash_is_shared_but_still_random(project, method):
    text = read_program("hash_shared_but_still")
    first, second = (project.run(text, method, env={"PYTHONHASHSEED": ""}).lines for _ in "12")
    assert first[0] == second[0] == "1"
    assert first[1] != second[1]
    seeded = {"PYTHONHASHSEED": "5"}
    chosen = project.python("-c", "print(hash('a'))", env=seeded).lines
    assert project.run(text, method, env=seeded).lines == ["1", *chosen]


def test_interpreter_options_are_kept(project):
    project.write("main.py", read_program("interpreter_options_main"))
    result = project.python("-O", "-X", "utf8", *under("spawn"), "main.py")
    assert result.lines == ["False (1, {'utf8': True})"]


@pytest.mark.parametrize("options", [[], ["-E"], ["-I"]], ids=str)
def test_script_on_stdin_also_where_the_environment_is_ignored(project, options):
    if options and "PYTHONPATH" in os.environ:
        pytest.skip("spawnsafe may be found only through the environment")
    text = b"import multiprocessing as mp\nwith mp.Pool(1) as pool:\n"
    text += b"    print(pool.apply(lambda: hash('a')) == hash('a'))"
    assert project.python(*options, *under("spawn"), "-", stdin=text).lines == ["True"]


def test_users_sitecustomize_still_runs(project):
    folder = project.write("site/sitecustomize.py", "MARK = 'mine'").parent
    result = project.run(
        "import sitecustomize as s; print(s.MARK)", env={"PYTHONPATH": str(folder)}
    )
    assert result.lines == ["mine"]


def test_script_may_shadow_a_standard_module(project):
    """Being there imports nothing that a script's neighbour is likely to be called."""
    for name in ("random", "token", "queue", "signal", "logging"):
        project.write(f"{name}.py", "MINE = True")
    text = "import logging, queue, random, signal, token\n"
    text += "print(all(m.MINE for m in (logging, queue, random, signal, token)))"
    assert project.run(text).lines == ["True"]


def test_console_command(project):
    command = shutil.which("spawnsafe", path=sysconfig.get_path("scripts"))
    if command is None:
        pytest.skip("spawnsafe is not installed as a distribution")
    project.write("main.py", "print('ran')")
    assert execute([command, "run", "main.py"], project.folder).lines == ["ran"]


WAIT = "import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(100)"


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_the_program_as_it_would_python(project, number):
    with project.started("import signal; signal.signal(2, signal.SIG_DFL)\n" + WAIT) as process:
        os.kill(int(process.stdout.readline()), number)
        assert process.wait(60) == -number


def test_killing_the_command_kills_the_program(project):
    if WINDOWS and sys.prefix != sys.base_prefix:
        pytest.skip("the pid is that of the venv's redirector")
    with project.started(WAIT) as process:
        pid = int(process.stdout.readline())
        process.kill()
        assert ends(pid)


def test_virtual_environment(project):
    """A worker has the venv's packages, and its pid is Python's own, not a redirector's."""
    assert project.python("-m", "venv", "--without-pip", "my énv").status == 0
    python = project.folder / "my énv" / ("Scripts/python.exe" if WINDOWS else "bin/python")
    import spawnsafe

    project.write("main.py", read_program("virtual_environment_main"))
    env = {"PYTHONPATH": os.path.dirname(os.path.dirname(spawnsafe.__file__))}
    result = execute([python, *under("spawn"), "main.py"], project.folder, env=env)
    assert result.lines == ["True my énv"]


def test_command_imports_little_before_it_starts_the_program(project):
    """Each of these would add milliseconds to every run."""
    listing = "import sys{}; print(*sys.modules, sep='\\n')"
    before = project.python("-c", listing.format("")).lines
    added = set(project.python("-c", listing.format(", spawnsafe._cli.main")).lines) - set(before)
    assert "spawnsafe._cli.run" in added
    assert not added & {"argparse", "enum", "subprocess", "typing"}


def test_version(project):
    assert project.python("-m", "spawnsafe", "--version").lines == [
        f"spawnsafe {spawnsafe.__version__}"
    ]


@pytest.mark.parametrize(
    ("word", "advice"), [("chek", "Did you mean check?"), ("a.py", "mean: spawnsafe run a.py")]
)
def test_a_mistaken_command_gets_a_suggestion(project, word, advice):
    result = project.python("-m", "spawnsafe", word)
    assert (result.status, advice in result.err) == (2, True), result.err


def test_our_option_after_the_script_goes_to_the_program_with_a_note(project):
    project.write("main.py", "import sys; print(sys.argv[1:])")
    result = project.python(*RUN, "main.py", "--report")
    assert (result.status, result.out) == (0, "['--report']\n")
    assert "--report stands after main.py" in result.err
