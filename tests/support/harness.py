"""Runs programs in real interpreters, with a time limit, and leaves no process behind."""

import contextlib
import dataclasses
import importlib.util
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
WINDOWS = sys.platform == "win32"
METHODS = ["spawn"] if WINDOWS else ["spawn", "forkserver"]
RUN = ["-m", "spawnsafe", "run"]
LIMIT = 240

posix_only = pytest.mark.skipif(WINDOWS, reason="needs POSIX")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
windows_only = pytest.mark.skipif(not WINDOWS, reason="needs Windows")


def require(*packages):
    """Skip a test whose packages are missing, or fail it in a job that has promised them."""
    for name in packages:
        if importlib.util.find_spec(name) is None:
            (pytest.fail if os.environ.get("REQUIRE_PACKAGES") else pytest.skip)(f"needs {name}")


def programs_beside(test_file):
    """Return a function that reads the programs of `test_NAME.py`, from `programs/NAME`.

    `read_program("pool", size=2)` returns the text of `pool.py`, with `__SIZE__` replaced by 2.
    """
    path = Path(test_file)
    folder = path.with_name("programs") / path.stem.removeprefix("test_")

    def read_program(name, /, **values):
        text = (folder / f"{name}.py").read_text(encoding="utf-8")
        for key, value in values.items():
            text = text.replace(f"__{key.upper()}__", str(value))
        return text

    return read_program


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        """The output of a run that must have succeeded, with nothing on stderr."""
        assert (self.status, self.err) == (0, ""), self.err
        return self.out.splitlines()


def under(method):
    """Return the interpreter's arguments for `spawnsafe run`, with a start method or None."""
    return [*RUN, *(["--start-method", method] if method else [])]


_DEFAULT = "import multiprocessing; context = multiprocessing.get_context()\n"
_NAMED = "import multiprocessing; context = multiprocessing.get_context({!r})\n"
# For each way in: the interpreter's arguments, and a script's first line.
WAYS = {method: (under(method), _DEFAULT) for method in METHODS}
WAYS["get_context"] = ([], "import spawnsafe; context = spawnsafe.get_context()\n")
WAYS["stock_spawn"] = (RUN, _NAMED.format("spawn"))
if sys.platform == "linux":
    # Unbuffered, since a worker that is forked just as the parent prints would print that again.
    WAYS["fork"] = (["-u", "-W", "ignore::DeprecationWarning", *RUN], _NAMED.format("fork"))


def environment(extra=None):
    """Return ours with `extra` added; a PYTHONPATH there goes in front of the one we have."""
    merged = {**os.environ, "PYTHONIOENCODING": "utf-8", **(extra or {})}
    if "PYTHONPATH" in os.environ and "PYTHONPATH" in (extra or {}):
        merged["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    return merged


def execute(command, folder, *, env=None, stdin=b""):
    """Run a command. Its output goes to files, which a lingering child cannot hold open."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        streams = {"stdin": subprocess.PIPE, "stdout": out, "stderr": err}
        words = list(map(str, command))
        with subprocess.Popen(words, cwd=folder, env=environment(env), **streams) as process:
            try:
                process.communicate(stdin, timeout=LIMIT)
            finally:
                if process.poll() is None:
                    kill_tree(process.pid)
        texts = []
        for file in (out, err):
            file.seek(0)
            texts.append(file.read().decode("utf-8", "replace").replace("\r\n", "\n"))
    return Result(process.returncode, *texts)


def kill_tree(pid):
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.Error):
                process.kill()


def ends(pid):
    """Whether a process ends, given ample time."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


class Project:
    """A folder of the user's, in which to write files and run Python."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def python(self, *arguments, **options):
        return execute([sys.executable, *arguments], self.folder, **options)

    def script(self, text, **options):
        """Run a script with plain Python."""
        self.write("main.py", text)
        return self.python("main.py", **options)

    def run(self, text, method="spawn", **options):
        """Run a script under `spawnsafe run`."""
        self.write("main.py", text)
        return self.python(*under(method), "main.py", **options)

    def by(self, way, text, *arguments, **options):
        """Run a script in which `context` is the one that a way in gives."""
        self.write("main.py", WAYS[way][1] + textwrap.dedent(text))
        return self.python(*WAYS[way][0], "main.py", *arguments, **options)

    def started_by(self, way, text, *flags, **options):
        """Start such a script. The flags are for `spawnsafe run`."""
        prefix, first_line = WAYS[way]
        return self._started([*prefix, *flags], first_line + textwrap.dedent(text), **options)

    def started(self, text, method="spawn"):
        """Start a script under `spawnsafe run`, with its output in a pipe."""
        return self._started(under(method), text)

    @contextlib.contextmanager
    def _started(self, prefix, text, env=None, **options):
        self.write("main.py", text)
        command = [sys.executable, *prefix, "main.py"]
        options.update(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
        with subprocess.Popen(command, cwd=self.folder, env=environment(env), **options) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    kill_tree(process.pid)
