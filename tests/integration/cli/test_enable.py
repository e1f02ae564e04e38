"""`spawnsafe enable` switches a real virtual environment on, and `disable` leaves no trace."""

import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT, WINDOWS, execute, programs_beside, under

import spawnsafe

read_program = programs_beside(__file__)

POOL = read_program("pool")
FIRST_RELEASE = "a054eba"
IS_ON = "import multiprocessing as mp; print(hasattr(mp.Process.start, '__wrapped__'))"
# Users' environments hold this line, so it must keep working.
STORED = (
    'import sys; exec("try:\\n from spawnsafe._enabled import arm\\nexcept ImportError:\\n pass'
    "\\nelse:\\n arm('spawn')\", {})\n"
)


class Environment:
    def __init__(self, project):
        self.folder = project.folder
        self.root = project.folder / "my énv"
        assert project.python("-m", "venv", "--without-pip", self.root).status == 0
        self.executable = self.root / ("Scripts/python.exe" if WINDOWS else "bin/python")
        (self.site,) = self.root.glob("[Ll]ib/**/site-packages")
        shutil.copytree(Path(spawnsafe.__file__).parent, self.site / "spawnsafe")

    def python(self, *arguments, **env):
        return execute([self.executable, *arguments], self.folder, env={"PYTHONPATH": "", **env})

    def command(self, *arguments, **env):
        return self.python("-m", "spawnsafe", *arguments, **env)

    def files(self):
        return {path for path in self.root.rglob("*") if "__pycache__" not in path.parts}


@pytest.fixture
def environment(project, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return Environment(project)


@pytest.fixture
def enabled(environment):
    assert "Enabled" in environment.command("enable", "--start-method", "spawn").lines[0]
    return environment


@pytest.mark.slow
def test_enable_status_and_disable(environment):
    def status():
        rows = (line.split(":", 1) for line in environment.command("status").lines)
        return {label: text.strip() for label, text in rows}

    before = environment.files()
    assert status()["enabled"] == "no"
    assert environment.python("-c", IS_ON).lines == ["False"]
    for options in ([], ["--start-method", "spawn"]):
        assert environment.command("enable", *options).status == 0
        assert environment.python("-c", IS_ON).lines == ["True"]
    assert environment.python("-c", POOL).lines == ["set"]
    (added,) = environment.files() - before
    assert status()["enabled"] == f"yes, by {added}"
    assert "by spawn" in status()["workers"]
    assert sys.version.split()[0] in status()["python"]
    assert environment.command("disable").lines[0].startswith("Disabled")
    assert environment.files() == before
    assert environment.python("-c", IS_ON).lines == ["False"]
    assert "not enabled" in environment.command("disable").lines[0]


def test_file_from_an_earlier_release(environment):
    (environment.site / "zz_spawnsafe_enabled.pth").write_text(STORED, encoding="ascii")
    assert environment.python("-c", POOL).lines == ["set"]
    assert "by spawn" in environment.command("status").out
    assert environment.command("disable").lines[0].startswith("Disabled")


def test_environment_enabled_by_the_first_release_and_then_upgraded(environment, project):
    """The first release's own `enable` writes the file. Then pip would replace the package."""
    archive = project.folder / "released.zip"
    export = ["git", "archive", "--output", archive, f"{FIRST_RELEASE}:src/spawnsafe"]
    if not shutil.which("git") or execute(export, ROOT).status:
        pytest.skip("needs git, and the repository's history")
    package = environment.site / "spawnsafe"
    package.rename(project.folder / "upgrade")
    shutil.unpack_archive(archive, package)
    assert "Enabled" in environment.command("enable", "--start-method", "spawn").lines[0]
    shutil.rmtree(package)
    (project.folder / "upgrade").rename(package)
    assert environment.python("-c", POOL).lines == ["set"]
    assert "by spawn" in environment.command("status").out
    assert environment.command("disable").lines[0].startswith("Disabled")
    assert environment.python("-c", IS_ON).lines == ["False"]


def test_program_without_multiprocessing_loads_next_to_nothing(environment):
    listing = "import sys; print(*sorted(sys.modules), sep='\\n')"
    before = set(environment.python("-c", listing).lines)
    environment.command("enable")
    added = set(environment.python("-c", listing).lines) - before
    added = {name for name in added if not name.startswith("encodings.")}  # To read any .pth.
    assert {name.partition(".")[0] for name in added} == {"spawnsafe"}
    assert len(added) <= 6
    failing = "import json; json.loads('')"
    with_it = environment.python("-c", failing)
    assert with_it == environment.python("-c", failing, SPAWNSAFE_DISABLE="1")


def test_variable_and_uninstall_turn_it_off(enabled):
    assert enabled.python("-c", IS_ON, SPAWNSAFE_DISABLE="1").lines == ["False"]
    assert "SPAWNSAFE_DISABLE=1" in enabled.command("status", SPAWNSAFE_DISABLE="1").out
    assert enabled.python("-c", f"import spawnsafe; spawnsafe.uninstall(); {IS_ON}").lines == [
        "False"
    ]


def test_other_ways_in_still_work(enabled):
    assert enabled.python("-c", f"import spawnsafe; spawnsafe.install()\n{POOL}").lines == ["set"]
    assert enabled.python(*under("spawn"), "-c", POOL).lines == ["set"]
    explicit = POOL.replace("multiprocessing.Pool", "spawnsafe.get_context().Pool")
    explicit = explicit.replace("import multiprocessing", "import spawnsafe")
    assert enabled.python("-c", explicit).lines == ["set"]


def test_library_that_brings_multiprocessing_is_recorded_whole(enabled):
    """What its own import does after that moment is no change of the program's; a setter's is."""
    package = enabled.site / "engine"
    package.mkdir()
    (package / "state.py").write_text(
        "level = 0\nloads = []\ndef tune():\n    global level; level += 1"
    )
    (package / "__init__.py").write_text(
        "from . import state\nimport multiprocessing, os\nstate.loads.append(os.getpid() << 40)"
    )
    text = read_program("library_brings_multiprocessing_recorded")
    assert enabled.python("-c", text).lines == ["(1, True)"]


def test_python_starts_after_spawnsafe_is_removed(enabled):
    shutil.rmtree(enabled.site / "spawnsafe")
    assert enabled.python("-c", IS_ON).lines == ["False"]


@pytest.mark.parametrize("start_method", ["spawn", None])
def test_lost_package_is_reported_once_when_a_worker_starts(enabled, start_method):
    shutil.rmtree(enabled.site / "spawnsafe")
    text = f"import multiprocessing as mp\nmp.get_context({start_method!r}).Pool(2).map(print, [1])"
    result = enabled.python("-c", text)
    assert (result.status, result.err.count("the package has been moved or removed")) == (0, 1)
    assert "zz_spawnsafe_enabled.pth" in result.err
    assert enabled.python("-c", text, SPAWNSAFE_DISABLE="1").err == ""


def test_status_after_the_tool_has_moved(environment, project):
    def tool(folder, command):
        arguments = ("-m", "spawnsafe", command, "--python", environment.executable)
        return execute([sys.executable, *arguments], folder)

    old, new = project.folder / "old", project.folder / "new"
    old.mkdir()
    (environment.site / "spawnsafe").rename(old / "spawnsafe")
    assert tool(old, "enable").status == 0
    assert "enabled:   yes" in tool(old, "status").out
    old.rename(new)
    assert "is there, but spawnsafe does not load" in tool(new, "status").out
    assert tool(new, "enable").status == 0
    assert "enabled:   yes" in tool(new, "status").out


def test_enable_that_would_do_nothing_changes_nothing(environment):
    (environment.site / "a.pth").write_text("import sys; sys.modules['spawnsafe._enabled'] = None")
    before = environment.files()
    result = environment.command("enable")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "Install spawnsafe in this environment" in result.err
    assert environment.files() == before


def test_file_that_cannot_be_written_gets_one_error(environment):
    (environment.site / "zz_spawnsafe_enabled.pth").mkdir()
    before = environment.files()
    for command in ("enable", "disable"):
        result = environment.command(command)
        assert (result.status, result.err.count("\n")) == (1, 1)
        assert "zz_spawnsafe_enabled.pth" in result.err
    assert environment.files() == before
