"""A worker's exception comes back with its type, message, attributes, cause and traceback."""

import asyncio
import dataclasses
import errno
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest
from harness import programs_beside

import spawnsafe

read_program = programs_beside(__file__)


class Quota(Exception):
    def __init__(self, user, size):
        super().__init__(f"{user} is over {size} GB")
        self.user = user


class Prefixed(Exception):
    def __init__(self, name):
        super().__init__(f"bad {name}")


class Keywords(Exception):
    def __new__(cls, *, code):
        return super().__new__(cls)

    def __init__(self, *, code):
        self.code = code

    def __str__(self):
        return f"status {self.code}"


class Slotted(Exception):
    __slots__ = ("row",)

    def __init__(self, row):
        self.row = row


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    row: int
    column: int


class Missing(FileNotFoundError):
    def __init__(self, path):
        super().__init__(errno.ENOENT, "no such shard", path)


class BadlyReduced(Quota):
    def __reduce__(self):
        return type(self), ()


class Unloadable:
    def __reduce__(self):
        return int, ("x",)


MAKERS = {
    "arguments": lambda: Quota("ada", 3),
    "prefix": lambda: Prefixed("row"),
    "keywords": lambda: Keywords(code=404),
    "slots": lambda: Slotted(5),
    "frozen": lambda: Frozen(1, 2),
    "errno": lambda: Missing("a.tar"),
    "own reduce": lambda: BadlyReduced("ada", 3),
    "library": lambda: subprocess.CalledProcessError(returncode=2, cmd="ls", output=b"out"),
    "no Exception": lambda: asyncio.CancelledError("stop"),
    "built in": lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
}


def throw(name):
    raise MAKERS[name]()


@pytest.fixture(scope="module", params=["pool", "executor"])
def raised(request):
    """Returns what a function raises in a worker."""
    context = spawnsafe.get_context()
    is_pool = request.param == "pool"
    with context.Pool(1) if is_pool else ProcessPoolExecutor(1, context) as pool:

        def call(function, *args):
            with pytest.raises(BaseException) as caught:
                pool.apply(function, args) if is_pool else pool.submit(function, *args).result()
            return caught.value

        yield call


@pytest.mark.parametrize("name", MAKERS)
def test_whatever_its_init(raised, name):
    error, expected = raised(throw, name), MAKERS[name]()
    assert type(error) is type(expected)
    assert (str(error), error.args, vars(error)) == (str(expected), expected.args, vars(expected))
    for field in ("row", "errno", "filename", "reason"):
        assert getattr(error, field, None) == getattr(expected, field, None)
    assert type(error.__cause__).__name__.endswith("RemoteTraceback")
    assert "in throw" in str(error.__cause__)


def test_causes_stand_behind_the_traceback(raised):
    def work():
        first = Prefixed("key")
        first.__cause__ = KeyError(threading.Lock())
        raise Quota("ada", 3) from first

    cause = raised(work).__cause__.__cause__
    assert (type(cause), str(cause), type(cause.__cause__)) == (Prefixed, "bad key", KeyError)


@pytest.mark.parametrize("make", [threading.Lock, Unloadable])
def test_attribute_that_cannot_travel_costs_only_itself(raised, make):
    def work():
        error = Quota("ada", 3)
        error.held = make()
        raise error

    error = raised(work)
    assert (type(error), str(error), error.user) == (Quota, "ada is over 3 GB", "ada")
    with pytest.raises(spawnsafe.NotCarriedError, match=r"Quota\.held stayed in the worker"):
        error.held.locked()
    assert "Quota: ada is over 3 GB" in "".join(traceback.format_exception(error))


def test_class_that_the_parent_cannot_load_still_gives_its_text(raised):
    def work():
        import importlib.machinery
        import types

        module = sys.modules["only_there"] = types.ModuleType("only_there")
        module.__file__ = "/site-packages/only_there.py"
        module.__spec__ = importlib.machinery.ModuleSpec("only_there", None)
        module.Odd = type("Odd", (Exception,), {"__module__": "only_there"})
        raise module.Odd("it broke")

    error = raised(work)
    assert type(error) is spawnsafe.NotCarriedError
    assert "A worker raised Odd: it broke" in str(error)
    assert "in work" in str(error.__cause__)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs groups and notes")
def test_groups_and_notes(raised):
    def work():
        group = ExceptionGroup("several", [Quota("ada", 3), Prefixed("row")])  # noqa: F821
        group.add_note("in shard 4")
        raise group

    group = raised(work)
    assert list(map(str, group.exceptions)) == ["ada is over 3 GB", "bad row"]
    assert group.__notes__ == ["in shard 4"]


def test_exception_on_a_connection_needs_no_spawnsafe_to_load(project):
    text = read_program("exception_connection_needs_no")
    assert project.by("spawn", text).lines == [
        "False Command 'ls' returned non-zero exit status 2."
    ]
