"""Compares `explain()` with Ray, dill and pickle's notes: what each finds, and how long it takes.

Run it with Python 3.14 or later, with ray and dill installed.
"""

import collections
import contextlib
import functools
import io
import multiprocessing
import pickle
import sqlite3
import sys
import threading
import time

import dill
from ray.util import inspect_serializability

import spawnsafe

PATIENCE = 60  # Seconds.
Row = collections.namedtuple("Line", "a b")


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Careless(Box):
    def __getstate__(self):
        del self.__dict__["handle"]
        return self.__dict__


def running():
    generator = (n for n in range(3))
    next(generator)
    return generator


def closure_over(hparams):
    return lambda: hparams["db"]


def nested(depth, leaf):
    return functools.reduce(lambda inner, _: Box(inner=inner), range(depth), leaf)


def local_instance():
    class Settings:
        pass

    return Settings()


# What stops stock pickle in each object: the words, in order, of a path that leads to it.
CASES = {
    "a generator in an attribute": (lambda: Box(source=Box(rows=running())), ["source rows"]),
    "a lambda in a list": (lambda: Box(steps=[abs, lambda x: x]), ["steps 1"]),
    "a connection in a closure's dict": (
        lambda: Box(pipelines=[closure_over({"db": sqlite3.connect(":memory:")})]),
        ["pipelines 0", "pipelines 0 hparams db"],
    ),
    "three obstacles side by side": (
        lambda: Box(guard=threading.Lock(), rows=running(), tools={"module": sys}),
        ["guard", "rows", "tools module"],
    ),
    "a misnamed namedtuple": (lambda: Box(first=Row(1, 2)), ["first"]),
    "an instance of a local class": (lambda: Box(options=local_instance()), ["options"]),
    "a lock in a partial": (
        lambda: Box(call=functools.partial(print, end=threading.Lock())),
        ["call end"],
    ),
    "a generator six levels down": (lambda: nested(6, running()), ["inner " * 6]),
    "one record in a thousand": (
        lambda: [{"rows": running() if n == 700 else n} for n in range(1000)],
        ["700 rows"],
    ),
    "a __getstate__ that deletes": (
        lambda: Careless(handle=threading.Lock(), rows=running()),
        ["rows"],
    ),
}


def by_spawnsafe(obj):
    return str(spawnsafe.explain(obj))


def by_ray(obj):
    text = io.StringIO()
    inspect_serializability(obj, name="obj", print_file=text)
    return text.getvalue()


def by_dill(obj):
    found = dill.detect.badobjects(obj, depth=1)
    return "\n".join(found) if isinstance(found, dict) else ""


def by_notes(obj):
    try:
        pickle.dumps(obj)
    except Exception as error:
        return "\n".join([*reversed(getattr(error, "__notes__", [])), str(error)])
    return ""


TOOLS = {
    "spawnsafe": by_spawnsafe,
    "Ray": by_ray,
    "dill.detect": by_dill,
    "pickle's notes": by_notes,
}


def leads_to(text, path):
    """Whether a tool's output has a path's words in their order, with anything between them."""
    words = iter("".join(c if c.isalnum() else " " for c in text).split())
    return all(word in words for word in path.split())


def attempt(tool, obj):
    with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
        return tool(obj)
    return ""


def timed(tool):
    """Time a tool in a forked process, which can be stopped."""

    def work():
        records = [Box(number=n, name=str(n)) for n in range(1_000_000)]
        records[-1].rows = running()
        began = time.perf_counter()
        verdict = "" if leads_to(attempt(tool, records), "999999 rows") else ", not found"
        writer.send(f"{time.perf_counter() - began:.1f} s{verdict}")

    reader, writer = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    answer = reader.recv() if reader.poll(PATIENCE) else f"over {PATIENCE} s"
    process.kill()
    return answer


def main():
    rows = collections.defaultdict(list)
    for tool in TOOLS.values():
        total = placed = changed = 0
        for name, (make, paths) in CASES.items():
            obj = make()
            before = list(getattr(obj, "__dict__", ()))
            text = attempt(tool, obj)
            found = sum(leads_to(text, path) for path in paths)
            rows[f"{name} ({len(paths)})"].append(found)
            total, placed = total + found, placed + ("explaining.py:" in text)
            changed += before != list(getattr(obj, "__dict__", ()))
        rows[f"**Found with a path, of {sum(len(p) for _, p in CASES.values())}**"].append(total)
        rows["Objects for which a file and line is given"].append(placed)
        rows["Objects that were changed"].append(changed)
        rows["The last of a million instances"].append(timed(tool))
    print(f"| Object (obstacles) | {' | '.join(TOOLS)} |\n|---|{'---:|' * len(TOOLS)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
