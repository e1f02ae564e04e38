"""`explain()` finds every obstacle, says whom it stops, weighs the parts, and changes nothing."""

import collections
import copy
import functools
import hashlib
import io
import json
import socket
import ssl
import sys
import threading
import types
import weakref
from multiprocessing.reduction import ForkingPickler

import numpy as np
import psutil
import pytest
from harness import programs_beside

import spawnsafe
from spawnsafe import explain

read_program = programs_beside(__file__)

Row = collections.namedtuple("Line", "a b")


def running():
    generator = (n for n in range(3))
    next(generator)
    return generator


def verdicts(report):
    return {o.path: (o.stops_pickle, o.stops_spawnsafe) for o in report.obstacles}


def line_of(text):
    with open(__file__, encoding="utf-8") as source:
        return next(f"{__file__}:{n}" for n, line in enumerate(source, 1) if line.strip() == text)


class Dataset:
    def __init__(self, hparams):
        self.guard = threading.Lock()
        self.pipelines = [lambda: hparams["db"]]
        self.rows = running()
        self.row = Row(1, 2)


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.fixture
def database():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with context.wrap_socket(socket.socket(), server_hostname="localhost") as connection:
        yield connection


def test_every_obstacle_with_its_path_type_place_and_whom_it_stops(database):
    loader = Holder(dataset=Dataset({"db": database}))
    children = psutil.Process().children()
    report = explain(loader)
    assert verdicts(report) == {
        "loader.dataset.rows": (True, True),
        "loader.dataset.pipelines[0].<closure hparams>['db']": (True, True),
        "loader.dataset.guard": (True, False),
        "loader.dataset.pipelines[0]": (True, False),
        "loader.dataset.row.__class__": (True, False),
    }
    by_type = {obstacle.type: obstacle for obstacle in report.obstacles}
    assert by_type["generator"].where == line_of("generator = (n for n in range(3))")
    assert by_type["_thread.lock"].where == line_of("self.guard = threading.Lock()")
    assert by_type["type"].where == line_of('Row = collections.namedtuple("Line", "a b")')
    assert "functools.partial" in by_type["function"].remedy
    assert "'Row'" in by_type["type"].remedy
    assert len({obstacle.remedy for obstacle in report.obstacles}) == 5
    assert psutil.Process().children() == children


def local_class():
    class Local:
        pass

    return Local()


SAMPLES = {
    "plain": lambda: {"a": [1, (2.0, b"x")], 3: {None}, "r": range(3), "t": type(None)},
    "method": lambda: Holder(call=Holder().__init__, built_in=[].append, kind=Holder),
    "partial": lambda: functools.partial(running, key=len),
    "partial of a lambda": lambda: functools.partial(lambda: 0),
    "local class": local_class,
    "module": lambda: [sys],
    "view": lambda: {}.keys(),
    "weak": lambda: weakref.ref(Holder),
    "factory": lambda: collections.defaultdict(lambda: 0),
    "stream": lambda: io.StringIO("a"),
    "fresh generator": lambda: (n for n in "ab"),
    "objects in an array": lambda: np.array([threading.RLock()], dtype=object),
    "array": lambda: np.arange(9).reshape(3, 3).T,
    "key": lambda: {threading.Lock(): 1},
    "exception": lambda: ValueError(threading.Lock()),
    "hash": hashlib.md5,
    "running": lambda: types.SimpleNamespace(rows=running()),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_verdict_on_stock_pickle_is_pickles_own(name):
    obj = SAMPLES[name]()
    report = explain(obj)
    try:
        ForkingPickler.dumps(obj)
        refused = False
    except Exception:
        refused = True
    assert any(obstacle.stops_pickle for obstacle in report.obstacles) == refused
    assert any(o.stops_spawnsafe for o in report.obstacles) == (name in ("hash", "running"))


class Careless:
    def __init__(self):
        self.rows, self.cache, self.kept = running(), {"a": 1}, threading.Lock()

    def __getstate__(self):
        state = self.__dict__
        del state["rows"]
        self.cache.clear()
        self.pickled = True
        return state


class Closing:
    def __init__(self):
        self.file = io.StringIO()

    def __getstate__(self):
        self.file.close()
        return {}


def test_hooks_are_heeded_but_change_nothing():
    thing = [Careless(), Closing()]
    before = {**vars(thing[0]), "cache": copy.copy(thing[0].cache)}
    report = explain(thing)
    assert verdicts(report) == {"thing[0].kept": (True, False)}
    assert report.unchecked == ("thing[1]",)
    assert list(vars(thing[0]).items()) == list(before.items())
    assert not thing[1].file.closed


def test_tensors_stay_where_they_are():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(500, 500)
    model.loss = model(torch.ones(500)).sum()
    model.rows = list(model.weight.detach())
    report = explain(model)
    assert verdicts(report) == {"model.loss": (True, False)}
    assert not model.weight.is_shared()
    assert 10**6 < report.size < 1.2 * 10**6


def test_queue_is_one_obstacle_and_only_if_it_is_from_the_fork_context():
    import multiprocessing

    assert (
        explain([spawnsafe.get_context().Queue(), spawnsafe.get_context().Pipe()]).obstacles == ()
    )
    if sys.platform == "linux":
        queue = multiprocessing.get_context("fork").Queue()
        assert verdicts(explain([queue], "args")) == {"args[0]": (False, True)}


def test_global_that_a_function_reads_counts_unless_an_import_makes_it(project):
    result = project.script(read_program("global_function_reads_counts"))
    assert result.lines == ["work.<global late> False main.py:6"]


def test_heaviest_parts_count_what_is_shared_once():
    texts = [f"{n:0100}" for n in range(5000)]
    data = Holder(inner=Holder(array=np.zeros(10**6), small=1), texts=texts, again=texts[:])
    data.inner.parent = data
    report = explain(data)
    first, second = report.heaviest
    assert (first.path, first.type, first.size) == ("data.inner.array", "numpy.ndarray", 8 * 10**6)
    assert second.path in ("data.texts", "data.again")
    assert 8.7e6 < report.size < 8.9e6


def test_obstacles_among_many_objects_are_found_and_counted():
    records = [Holder(n=n, guard=threading.Lock()) for n in range(3000)]
    records[2500].rows = running()
    generator, *locks = explain(records).obstacles
    assert generator.path == "records[2500].rows"
    assert [lock.path for lock in locks[:2]] == ["records[0].guard", "records[1].guard"]
    assert (len(locks), sum(lock.count for lock in locks)) == (20, 3000)


def test_depth_stops_only_stock_pickle():
    head = []
    for _ in range(2 * 10**5 if sys.version_info >= (3, 14) else 30_000):
        head = [head]
    (obstacle,) = explain(head).obstacles
    assert (obstacle.stops_pickle, obstacle.stops_spawnsafe) == (True, False)


class Endless:
    def __reduce__(self):
        return list, ([Endless(), Endless()],)


def test_hooks_that_never_end_are_an_obstacle():
    (obstacle,) = explain(Endless()).obstacles
    assert "never ends" in obstacle.cause


def test_text_html_and_data():
    report = explain({"<b>": running(), "big": bytes(2 * 10**6)}, "job\x1b[31m")
    text, page = str(report), report._repr_html_()
    assert "['<b>'] stops both stock pickle and spawnsafe." in text
    assert "2.0 MB  job\\x1b[31m['big'] (bytes)" in text
    assert "&lt;b&gt;" in page
    assert page.count("<table>") == 2
    assert json.loads(json.dumps(report.to_dict())) == report.to_dict()
    assert report.to_dict()["obstacles"][0]["type"] == "generator"
    assert repr(explain([1])).endswith("nothing stops stock pickle or spawnsafe.")
    with pytest.raises(TypeError, match="takes a str"):
        explain(1, 2)


def test_a_data_frame_has_no_obstacle():
    pandas = pytest.importorskip("pandas")
    assert explain(pandas.DataFrame({"path": ["a.jpg"]})).obstacles == ()
