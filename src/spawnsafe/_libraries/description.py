"""Describes the baseline of a process that has just imported the libraries, for `matching`.

Each object is a *node*, known by its number, and has a place in each column of a `Description`. In
a node's rows, a value is an *item*: its token, or else `~node` of a child, which is negative. See
`outlines` for those words. A description holds the keys of dicts, and otherwise only checksums.

Some things differ even between two fresh imports: addresses, times, the order of a set. Those are
*noise*, which `with_noise` finds from a second description.
"""

from __future__ import annotations

import collections
import marshal
import re
import struct
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress, count, islice, repeat
from typing import Any

from .._compat import descriptor_table, memory_maps
from .._compat.layout import LOWEST_ADDRESS, namespace_of
from .._compat.records import NamedTuple
from . import baseline, framework_effects, outlines, recording, storage
from .outlines import CHILD, Form, token, tokens
from .storage import Row, Storage

NO_NODE = 0  # Nodes are numbered from 1.
_LARGE = 1 << 32  # From here on, a number that is noise is taken for an address or a hash.
_ADDRESS_IN_REPR = re.compile(" at 0x[0-9a-fA-F]+")
# The flags of a node.
OF_TOOL = 1  # It is spawnsafe's, or another tool's.
BY_VALUE = 2  # It cannot change and compares by value, so an equal object will do as well.
NAMED = 4  # It is callable, and its kind has its name.
NOISY = 8
_STORAGES = list(storage.REGISTRY.values())
_CHILD_TOKEN = token(CHILD)


class Description(NamedTuple):
    """All of it can be marshalled. Numbers are packed in bytes, to be read through `column`."""

    class_tokens: bytes
    kinds: bytes
    shapes: bytes
    flags: bytes
    packages: bytes  # Indexes into `package_names`.
    holders: bytes  # The `row_number` of the row in which it was first found.
    children_starts: bytes  # Where its `children` begin. The last item is where they all end.
    rows_starts: bytes  # The same for its marshalled `rows`.
    children: bytes
    is_held: bytes  # One byte for each of the `children`: whether this is its place in its holder.
    rows: bytes
    package_names: list[str]
    modules: dict[str, int]  # The node of each library's globals.
    loggers: dict[str, tuple[int, int]]  # By name: the nodes of its module, and of the logger.
    entries: dict[str, int]  # A token for each entry of `sys.modules`.
    assigned_by: dict[tuple[str, object], str]  # From `recording`.
    effects: framework_effects.Effects
    descriptors: set[int]  # The tokens of the numbers of the files that the imports have opened.
    addresses: set[int]  # The tokens of what may be an address or a hash.
    pointers: set[int]  # Those of them that are an address for certain.
    reprs: dict[int, int]  # By the token of a text that may show an address, its `repr_token`.

    def rows_of(self, node: int) -> dict[Storage, DescribedRow]:
        start, end = column(self.rows_starts)[node : node + 2]
        storages, lengths, packed, keys = marshal.loads(self.rows[start:end])
        children = iter(column(self.children)[column(self.children_starts)[node] :])
        items = (~next(children) if item == _CHILD_TOKEN else item for item in column(packed))
        rows = (list(islice(items, length)) for length in lengths)
        keys = iter(keys)
        found = {}
        for how in map(_STORAGES.__getitem__, storages):
            key_items = next(rows) if outlines.has_keys(how) else []
            found[how] = DescribedRow(key_items, next(rows), list(islice(keys, len(key_items))))
        return found


class DescribedRow(NamedTuple):
    key_items: list[int]
    items: list[int]
    keys: list[Any]  # As `Outliner.plain` gives them.


def column(packed: bytes) -> Sequence[int]:
    return memoryview(packed).cast("I")


def _packed(numbers: Iterable[int]) -> bytes:
    numbers = list(numbers)
    return struct.pack(f"{len(numbers)}I", *numbers)


def row_number(node: int, how: Storage) -> int:
    """Return one number for a node and one of its storages."""
    return node * len(_STORAGES) + _STORAGES.index(how)


def row_numbers(nodes: list[int], how: Storage) -> list[int]:
    first, step = row_number(0, how), len(_STORAGES)
    return [first + step * node for node in nodes]


def place_of(number: int) -> tuple[int, Storage]:
    """The inverse of `row_number`."""
    return number // len(_STORAGES), _STORAGES[number % len(_STORAGES)]


def is_like_address(value: Any) -> bool:
    """Whether a number is large, or is an `id()` or the default hash where addresses are low."""
    if type(value) is not int or abs(value) < LOWEST_ADDRESS:
        return False
    return abs(value) >= _LARGE or memory_maps.may_be_id(value) or memory_maps.may_be_id(value << 4)


def repr_token(text: str) -> int:
    """Return a token for a text such as "<function f at 0x7f3a>", whatever its addresses are."""
    return token(_ADDRESS_IN_REPR.sub(" at 0x", text))


def entry_token(module: object) -> int:
    """Return what tells the entries that may be in `sys.modules` under one name apart."""
    return token((type(module).__name__, str(namespace_of(module).get("__name__"))))


def describe(lowest_descriptor: int) -> Description:
    """Describe the baseline. The imports' open files have numbers from `lowest_descriptor` on."""
    return _Describer().run(lowest_descriptor)


class _Describer:
    def __init__(self) -> None:
        self._recorded: dict[Storage, dict[int, tuple[Row, Row]]] = collections.defaultdict(dict)
        self._packages: dict[int, str] = {}  # As those, by the object's id.
        self._row_numbers: dict[int, int] = {}  # By the number of an entry.
        self._nodes: dict[int, int] = {}  # By id.
        self._objects: list[Any] = [None]  # By node.
        self._loggers: dict[str, tuple[int, int]] = {}
        for group in baseline.groups():
            self._add_group(group)
        roots = (key for key, number in baseline.holders.items() if number == baseline.NO_HOLDER)
        self._outliner = outlines.Outliner(baseline.module_names, roots)
        self._numbers: set[int] = set()
        self._reprs: set[str] = set()
        # By node: its class token, kind, shape, flags, children and marshalled rows.
        self._described: dict[int, tuple[Any, ...]] = {NO_NODE: (0, 0, 0, 0, [], b"")}
        self._unordered: set[int] = set()

    def _add_group(self, group: baseline.Group) -> None:
        how, ids, nodes = group.storage, list(map(id, group.objects)), self._nodes_of(group.objects)
        if how is storage.LOGGERS:
            for node, (name,), values in zip(nodes, group.keys, group.values, strict=True):
                if not hasattr(values[0], "handlers"):  # A `PlaceHolder`, for "a" above "a.b".
                    continue
                self._loggers[name] = (node, *self._nodes_of(list(values)))  # type: ignore[assignment]
            return
        if how is storage.TYPE:  # That step is also one through the instance's class.
            how = storage.INSTANCE_CLASS
        else:
            self._recorded[how].update(
                zip(ids, zip(group.keys, group.values, strict=True), strict=True)
            )
            self._packages.update(zip(ids, repeat(group.package)))
        self._row_numbers.update(enumerate(row_numbers(nodes, how), group.first_number))

    def _nodes_of(self, objects: list[Any]) -> list[int]:
        ids = list(map(id, objects))
        by_id = dict(zip(ids, objects, strict=True))
        new = [key for key in by_id if key not in self._nodes]
        self._nodes.update(zip(new, count(len(self._objects))))
        self._objects += map(by_id.__getitem__, new)
        return list(map(self._nodes.__getitem__, ids))

    def run(self, lowest_descriptor: int) -> Description:
        while (first := len(self._described)) < len(self._objects):  # Children may be new nodes.
            forms = self._outliner.forms(self._objects[first:])
            alike = collections.defaultdict(list)
            for node, form in enumerate(map(id, forms), first):
                alike[form].append(node)
            for nodes in alike.values():
                self._describe(forms[nodes[0] - first], nodes)
        described = map(self._described.__getitem__, range(len(self._objects)))
        *simple, children, rows = zip(*described, strict=True)
        ids = list(map(id, self._objects))
        packages = list(map(self._packages.get, ids, repeat("")))
        names = dict(zip(dict.fromkeys(packages), count()))
        entries = (
            -1 if key in baseline.former_keys else baseline.holders.get(key, -1) for key in ids
        )
        holders = [self._row_numbers.get(entry, NO_NODE) for entry in entries]
        like_addresses = set(filter(is_like_address, self._numbers))
        opened = (n for n in descriptor_table.open_files() if n >= lowest_descriptor)
        starts = ([0, *accumulate(map(len, each))] for each in (children, rows))
        columns: Any = map(_packed, (*simple, map(names.__getitem__, packages), holders, *starts))
        fields: Any = (
            *columns,
            _packed(chain.from_iterable(children)),
            bytes(self._whether_held(children, holders)),
            b"".join(rows),
            list(names),
            {name: self._nodes[key] for key, name in baseline.module_names.items()},
            self._loggers,
            {k: entry_token(v) for k, v in sys.modules.copy().items() if type(k) is str},
            {pair: name for pair, name in recording.assigned_by.items() if type(pair[1]) is str},
            framework_effects.export(),
            set(tokens(opened)),
            set(tokens(like_addresses)),
            set(tokens(n for n in like_addresses if n >= _LARGE and memory_maps.is_pointer(n))),
            {token(text): repr_token(text) for text in self._reprs},
        )
        return Description(*fields)

    def _whether_held(self, children: Sequence[list[int]], holders: list[int]) -> Iterator[bool]:
        holder_nodes = [number // len(_STORAGES) for number in holders]
        for node, own in compress(enumerate(children), children):
            for child in own:
                yield (is_held := holder_nodes[child] == node and node not in self._unordered)
                if is_held:
                    holder_nodes[child] = NO_NODE  # A holder may have it twice.

    def _describe(self, form: Form, nodes: list[int]) -> None:
        objects = list(map(self._objects.__getitem__, nodes))
        tables = [self._table(how, objects) for how in form.storages]
        found = self._outliner.outline(form, objects, tables)
        children = iter(self._nodes_of(found.children(repeat(True, len(nodes)))))
        everything = list(chain.from_iterable(found.plain_parts))
        self._numbers.update(part for part in everything if type(part) is int)
        self._reprs.update(part for part in everything if type(part) is str and " at 0x" in part)
        self._unordered.update(nodes if form.is_unordered else ())
        packed, start = _packed(tokens(everything)), 0
        indexes = list(map(_STORAGES.index, form.storages))
        are_keys = [is_keys for how in form.storages for is_keys in _ROWS[outlines.has_keys(how)]]
        is_fixed = not any(h.can_change and h is not storage.INSTANCE_CLASS for h in form.storages)
        columns = (found.kinds, tokens(found.kinds), found.shapes, found.lengths, found.plain_parts)
        for node, obj, (class_token, detail), kind, shape, lengths, plain in zip(
            nodes, objects, *columns, strict=True
        ):
            flags = BY_VALUE * (is_fixed and baseline.is_value_type(type(obj)))
            if baseline.belongs_to_tool(obj):
                flags |= OF_TOOL
            elif callable(obj) and detail is not None and not issubclass(type(obj), weakref.ref):
                flags |= NAMED
            keys = tuple(compress(plain, chain.from_iterable(map(repeat, are_keys, lengths))))
            own = packed[start : (start := start + 4 * len(plain))]
            rows = marshal.dumps((indexes, lengths, own, keys))
            own_children = list(islice(children, plain.count(CHILD)))
            self._described[node] = (class_token, kind, shape, flags, own_children, rows)

    def _table(self, how: Storage, objects: list[Any]) -> tuple[list[Row], list[Row]]:
        """Return the rows in the baseline, or else the present ones."""
        recorded = self._recorded[how]
        others = [obj for obj in objects if id(obj) not in recorded]
        recorded.update(
            zip(map(id, others), zip(*baseline.read(how, others), strict=True), strict=True)
        )
        keys, values = zip(*map(recorded.__getitem__, map(id, objects)), strict=True)
        return list(keys), list(values)


_ROWS = {True: (True, False), False: (False,)}  # By `has_keys`: whether each row is one of keys.


def with_noise(first: Description, second: Description) -> Description:
    """Return the first description, with all that the second lacks marked as noise."""
    known_kinds, known = set(column(second.kinds)), set(_with_children(second))
    noisy = (NOISY * (summary not in known) for summary in _with_children(first))
    pairs = zip(column(first.kinds), column(first.class_tokens), strict=True)
    return first._replace(
        kinds=_packed(kind if kind in known_kinds else class_token for kind, class_token in pairs),
        flags=_packed(map(int.__or__, column(first.flags), noisy)),
        addresses=first.addresses - second.addresses | first.pointers,
        reprs={key: first.reprs[key] for key in first.reprs.keys() - second.reprs.keys()},
    )


def _with_children(description: Description) -> Iterable[int]:
    """Yield for each node a hash of its shape and those of its children, in their order."""
    shapes, starts = list(column(description.shapes)), column(description.children_starts)
    of_children = tuple(map(shapes.__getitem__, column(description.children)))
    runs = map(of_children.__getitem__, map(slice, starts, starts[1:]))
    return map(hash, zip(shapes, runs, strict=True))
