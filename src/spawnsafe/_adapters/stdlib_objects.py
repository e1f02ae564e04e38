"""The adapter for standard-library objects that pickle refuses, but that can be built again.

Each `_reduce_*` runs in the parent, and its recipe in a worker. See `registry`.
"""

from __future__ import annotations

import gc
import importlib
import io
import itertools
import operator
import os
import re
import struct
from typing import Any

from .._compat import descriptor_table, struct_access
from .._compat.interpreter import no_warnings
from .._pickling import files, instances, recipes
from .._pickling.builtin_types import initialised
from .._pickling.instances import make_empty, set_attributes
from .._pickling.recipes import Call, Recipe, Refusal, attempt, attempt_step, never_carried, reducer
from .stdlib_settings import dialect_options


@reducer(struct.Struct)
def _reduce_struct(layout: struct.Struct, _attachments: object) -> Recipe:
    if type(layout) is struct.Struct:
        return Recipe(struct.Struct, (layout.format,))
    return Recipe(initialised, (type(layout), layout.format))


@reducer("_csv.reader", "_csv.writer")
def _reduce_csv(stream: Any, _attachments: object) -> Recipe:
    source = gc.get_referents(stream)[1]  # The line iterator, or the file's write method.
    arguments = (type(stream).__name__, source, dialect_options(stream.dialect))
    return Recipe(attempt, ("a csv reader or writer", _make_csv, arguments))


def _make_csv(kind: str, source: Any, options: dict[str, Any]) -> object:
    import csv

    if kind == "writer":
        file: Any = type("File", (), {"write": staticmethod(source)})
        return csv.writer(file, **options)
    return csv.reader(source, **options)


@reducer(os.DirEntry)
def _reduce_entry(entry: os.DirEntry[Any], attachments: recipes.Attachments) -> Recipe:
    """Only `os.scandir` can make a `DirEntry`, so the worker lists each folder once."""
    folder = os.path.dirname(entry.path)
    listings = attachments.notes.setdefault("listings", {})
    if folder not in listings:
        listings[folder] = Call(attempt, "a directory entry", _list_folder, (folder,))
    return Recipe(attempt, ("a directory entry", operator.getitem, (listings[folder], entry.name)))


def _list_folder(folder: Any) -> dict[Any, os.DirEntry[Any]]:
    with os.scandir(folder) as entries:
        return {entry.name: entry for entry in entries}


@reducer(re.Match)
def _reduce_match(match: re.Match[Any], _attachments: object) -> Recipe:
    arguments = (match.re, match.string, match.pos, match.endpos, match.regs)
    return Recipe(attempt, ("a regular expression's match", _match_again, arguments))


def _match_again(pattern: Any, text: Any, start: int, end: int, spans: Any) -> object:
    for begin in (start, spans[0][0]):
        for find in (pattern.search, pattern.fullmatch):
            match = find(text, begin, end)
            if match is not None and match.regs == spans:
                return match
    raise ValueError("the same match cannot be found again")


@reducer(itertools.count, itertools.repeat)
def _reduce_counter(counter: Any, _attachments: object) -> Recipe:
    """From Python 3.14 these do not pickle, but their reprs still say how far they have got."""
    arguments = repr(counter).partition("(")[2][:-1]
    if isinstance(counter, itertools.repeat):
        item = gc.get_referents(counter)[-1]
        times = arguments.removeprefix(repr(item)).removeprefix(", ")
        return Recipe(type(counter), (item, int(times)) if times else (item,))
    numbers = [part for part in gc.get_referents(counter) if not isinstance(part, type)]
    if len(numbers) == 1:  # While the count fits in a machine word, only the step is an object.
        numbers.insert(0, int(arguments.partition(",")[0]))
    return Recipe(type(counter), tuple(numbers))


@reducer(itertools.chain, itertools.cycle, itertools.islice)
def _reduce_iterator(iterator: Any, _attachments: object) -> Recipe:
    if "__reduce__" in vars(type(iterator)):  # Up to Python 3.13. It warns from 3.12.
        with no_warnings():
            return instances.reduce_by_hooks(iterator, None)
    referents = [part for part in gc.get_referents(iterator) if part is not type(iterator)]
    if type(iterator) is itertools.chain:
        return Recipe(attempt, ("a chain", _make_chain, tuple(referents)))
    if type(iterator) is not itertools.cycle:
        raise TypeError("this version of Python does not tell its position")
    *source, saved = referents  # A cycle drops its source at the end of the first round.
    position = struct_access.cycle_position(iterator, saved)
    # Where a new cycle is at -1, a spent source may be kept, as by free-threaded builds.
    sample: Any = itertools.cycle(())
    if position >= 0 > struct_access.cycle_position(sample, gc.get_referents(sample)[-1]):
        source = []
    return Recipe(attempt, ("a cycle", _make_cycle, (source, saved, position)))


def _make_chain(rest: Any = (), current: Any = ()) -> object:
    return itertools.chain.from_iterable(itertools.chain([current], rest))


def _make_cycle(source: list[Any], saved: list[Any], position: int) -> object:
    cycle = itertools.cycle(itertools.chain(saved, *source))
    for _ in range(len(saved) if source else position):
        next(cycle)
    return cycle


@reducer("gzip._GzipReader", "_compression.DecompressReader")
@reducer("compression._common._streams.DecompressReader")
def _reduce_decompressor(reader: Any, attachments: recipes.Attachments) -> Recipe:
    """The reader in a gzip, bz2 or lzma file cannot be copied: make a new one, and seek."""
    is_gzip = type(reader).__module__ == "gzip"
    file = reader._fp.file if is_gzip else reader._fp
    if not file.seekable():
        raise TypeError("it reads from a stream that cannot be rewound")
    args = () if is_gzip else (reader._decomp_factory, reader._trailing_error)
    arguments = (type(reader), file, args, {} if is_gzip else reader._decomp_args)
    attachments.private_files.add(id(files.raw_file(file)))
    what = "a compressed file"
    seeking = Call(attempt_step, what, _seek, reader, reader.tell())
    return Recipe(attempt, (what, _make_decompressor, arguments), [seeking], attributes=False)


def _make_decompressor(cls: Any, file: Any, args: Any, kwargs: dict[str, Any]) -> object:
    file.seek(0)
    return cls(file, *args, **kwargs)


def _seek(reader: Any, position: int) -> None:
    reader.seek(position)


@reducer("select.epoll")
def _reduce_epoll(poller: Any, attachments: recipes.Attachments) -> Recipe:
    """An epoll set is shared, as under fork. It reports descriptors by number, so they go too."""
    if poller.closed:
        return Recipe(_closed_epoll, (type(poller),))
    with io.FileIO(f"/proc/self/fdinfo/{poller.fileno()}") as facts:
        watched = list(map(int, re.findall(rb"^tfd: *(\d+)", facts.readall(), re.MULTILINE)))
    if attachments.concurrent and not watched:  # A pool's workers would take each other's events.
        attachments.loads_per_worker = True
        return Recipe(_new_epoll, (type(poller), attachments.descriptor(poller.fileno())))
    for number in filter(descriptor_table.is_open, watched):
        attachments.descriptor(number)
    return Recipe(_open_epoll, (type(poller), attachments.descriptor(poller.fileno())))


def _open_epoll(cls: Any, number: int) -> object:
    return cls.fromfd(number)


def _new_epoll(cls: Any, number: int) -> object:
    with cls() as poller:
        os.dup2(poller.fileno(), number, inheritable=False)
    return cls.fromfd(number)


def _closed_epoll(cls: Any) -> object:
    with cls() as poller:
        return poller


@reducer("select.poll")
def _reduce_poll(poller: Any, attachments: recipes.Attachments) -> Recipe:
    events: Any = struct_access.object_within(poller, dict)  # The events, by descriptor.
    for number in filter(descriptor_table.is_open, events):
        attachments.descriptor(number)
    return Recipe(_make_poll, (list(events.items()),))


def _make_poll(events: list[tuple[int, int]]) -> object:
    poller = importlib.import_module("select").poll()
    for number, mask in events:
        poller.register(number, mask)
    return poller


@reducer("urllib.request.HTTPSHandler")
def _reduce_https_handler(handler: Any, _attachments: object) -> Recipe:
    """Leave out the default `SSLContext`, which the handler makes from Python 3.12."""
    state = dict(vars(handler))
    context: Any = state.get("_context")
    if getattr(context, "_spawnsafe_is_default", False) and context.check_hostname:
        state["_context"] = None
    filling = Call(set_attributes, handler, list(state.items()))
    return Recipe(make_empty, (type(handler),), [filling], attributes=False)


@never_carried("ssl.SSLSocket", "_ssl._SSLSocket")
def _refuse_connection(connection: object) -> Refusal:
    cls = type(connection)
    return Refusal(
        f"It is a live connection ({cls.__module__}.{cls.__name__}), and those cannot leave their"
        " process.",
        "Open it in the worker (in a Pool initializer, or on first use), or at the top level of a"
        " module, outside the main guard.",
    )
