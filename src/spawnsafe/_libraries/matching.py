"""Fills the baseline from the description of a fresh import in another process.

Each node of the description is *matched* with its counterpart here, if there is one. The baseline
then gets that object with the contents that the node has, so whatever the program has changed shows
as a difference. See `outlines` and `description` for the words.

Matching begins at the modules' globals, and follows each node's holder for as long as the shapes
agree, which is nearly always. What is left is paired within the rows that hold it: first objects
of the same shape, and then those of the same kind, which are taken to have been changed in place.
A node with no counterpart counts as replaced. Both readings give a worker the parent's contents.
"""

from __future__ import annotations

import collections
import gc
import sys
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count, repeat
from operator import add, eq, is_not, not_
from typing import Any

from .._compat import layout
from .._compat.layout import namespace_of
from .._inspect import graph, ownership
from . import (
    baseline,
    description,
    framework_effects,
    importing,
    outlines,
    paths,
    recording,
    storage,
)
from .baseline import Unknown
from .description import NO_NODE, Description, column, place_of, row_number
from .row_alignment import Aligner, Differences

# Some nodes, and an object that may be the counterpart of each.
Candidates = tuple[list[int], list[Any]]


def fill_baseline(fresh: Description, modules: dict[str, Any]) -> None:
    """Replace the baseline with one for those of some `modules` that a fresh import has too."""
    baseline.CLEARED.fire()
    common = {
        k: v for k, v in modules.items() if fresh.entries.get(k) == description.entry_token(v)
    }
    importing.note_as_imported({k: v for k, v in common.items() if not importing.is_noted(k)})
    recording.assigned_by.update(fresh.assigned_by)
    framework_effects.adopt(fresh.effects)
    namespaces = recording.library_namespaces(modules)
    roots = {name: namespaces[name] for name in fresh.modules if name in namespaces}
    recording.examined.update(
        (k, v) for k, v in common.items() if k in roots or k not in namespaces
    )
    loggers = recording.all_loggers()
    baseline.leave_out([sys.modules, *(v for k, v in loggers.items() if k not in fresh.loggers)])
    is_alone = baseline.is_only_thread()
    matcher = _Matcher(fresh, roots, {k: v for k, v in loggers.items() if k in fresh.loggers})
    matcher.match()
    if is_alone and baseline.is_only_thread():
        baseline.take_stamps(baseline.groups())
    matcher.finish()


def _drops_thread(obj: object) -> bool:
    """Whether an object holds a thread, and so can travel only whole, by its `__getstate__`."""
    if layout.defining_class(type(obj), "__getstate__") in (None, object):
        return False
    return any(issubclass(type(value), threading.Thread) for _, value in graph.attributes(obj))


class _Matcher:
    def __init__(
        self, fresh: Description, modules: dict[str, dict[str, Any]], loggers: dict[str, Any]
    ) -> None:
        self._fresh = fresh
        self._shapes, self._holders = column(fresh.shapes), column(fresh.holders)
        self._children, self._starts = column(fresh.children), column(fresh.children_starts)
        self._modules = {fresh.modules[name]: namespace for name, namespace in modules.items()}
        self._loggers = {
            name: logger
            for name, logger in loggers.items()
            if hasattr(logger, "handlers") and fresh.loggers[name][0] in self._modules
        }
        self._matched: list[Any] = [Unknown] * len(self._shapes)  # By node.
        users = map(namespace_of, ownership.user_modules().values())
        self._nodes = dict.fromkeys(map(id, users), NO_NODE)  # By the id of a matched object.
        self._outliner = outlines.Outliner(map(id, modules.values()), baseline.holders)
        self._aligner = Aligner(fresh, self._outliner, self._matched, self._nodes)
        self._entries: dict[int, int] = {}  # The number of each `row_number`'s entry.
        self._found_in: dict[int, int] = {}  # For a node that was not found in its holder's place.
        self._differing: set[int] = set()  # Nodes whose rows may not be those of their objects.
        # The children of the objects that have their nodes' shapes, and their places in `children`.
        self._unchecked: Candidates = ([], [])
        self._replacements = set(self._replaced_globals(modules))
        baseline.module_names.update((id(namespace), name) for name, namespace in modules.items())

    def _replaced_globals(self, modules: dict[str, dict[str, Any]]) -> Iterator[tuple[int, int]]:
        """Yield the node of a module and the id of each value that its import did not give it."""
        for name, namespace in modules.items():
            if (packed := importing.ids_at_import.get(name)) is not None:
                present, known = namespace.copy(), set(memoryview(packed).cast("P"))
                is_new = map(not_, map(known.__contains__, map(id, present.values())))
                for key in compress(present, is_new):
                    if (name, key) not in self._fresh.assigned_by:
                        yield self._fresh.modules[name], id(present[key])

    def match(self) -> None:
        roots = self._modules | {self._fresh.loggers[k][1]: v for k, v in self._loggers.items()}
        self._descend((list(roots), list(roots.values())), may_differ=True)
        while True:
            self._check_children()
            waiting = set(filter(self._lacks_children, self._differing))
            found = [(*pair, node) for node in sorted(waiting) for pair in self._candidates(node)]
            if not (self._try(found) or self._try(list(self._lost_definitions(waiting)))):
                return

    def _candidates(self, node: int) -> Iterator[tuple[int, Any]]:
        pairs = self._aligner.candidates(node)
        return (pair for pair in pairs if (node, id(pair[1])) not in self._replacements)

    def _try(self, found: list[tuple[int, Any, int]]) -> bool:
        """Match some nodes, each given with an object and where that is. Say if any has matched."""
        before = len(self._nodes)
        for may_differ in (False, True):
            found = [one for one in found if not may_differ or self._may_have_changed(*one[:2])]
            self._descend(([one[0] for one in found], [one[1] for one in found]), may_differ)
            for node, obj, holder in reversed(found):
                if self._matched[node] is obj:
                    self._found_in[node] = holder
            if len(self._nodes) > before:
                return True
        return False

    def _may_have_changed(self, node: int, obj: object) -> bool:
        return self._aligner.has_kind(node, obj) and not baseline.belongs_to_tool(obj)

    def _children_of(self, node: int) -> Sequence[int]:
        return self._children[self._starts[node] : self._starts[node + 1]]

    def _lacks_children(self, node: int) -> bool:
        return any(self._matched[child] is Unknown for child in self._children_of(node))

    def _descend(self, candidates: Candidates, may_differ: bool) -> None:
        """Match the candidates that have their nodes' shapes, or all, and then those beneath."""
        class_tokens, packages = column(self._fresh.class_tokens), column(self._fresh.packages)
        nodes, objects = candidates
        while nodes:
            if not may_differ:  # What the program has put there may be large, and is not read.
                expected = map(class_tokens.__getitem__, nodes)
                is_alike = list(map(eq, self._outliner.class_tokens(objects), expected))
                nodes, objects = list(compress(nodes, is_alike)), list(compress(objects, is_alike))
            forms = self._outliner.forms(objects)
            alike = collections.defaultdict(list)
            keys = zip(map(id, forms), map(packages.__getitem__, nodes), strict=True)
            for index, key in enumerate(keys):
                alike[key].append(index)
            beneath: Candidates = ([], [])
            for (_, package), indexes in alike.items():
                some = [list(map(whole.__getitem__, indexes)) for whole in (nodes, objects)]
                name = self._fresh.package_names[package]
                self._match_alike(name, forms[indexes[0]], (some[0], some[1]), beneath, may_differ)
            (nodes, objects), may_differ = beneath, False

    def _match_alike(
        self,
        package: str,
        form: outlines.Form,
        some: Candidates,
        beneath: Candidates,
        may_differ: bool,
    ) -> None:
        """Match objects of one form, and add the children that their nodes hold to `beneath`."""
        nodes, objects = some
        tables = outlines.read(form, objects)
        found = self._outliner.outline(form, objects, tables)
        is_same = list(map(eq, found.shapes, map(self._shapes.__getitem__, nodes)))
        is_taken = [True] * len(nodes) if may_differ else is_same[:]
        matched, known = self._matched, self._nodes
        for index in compress(count(), is_taken):
            node, obj = nodes[index], objects[index]
            if matched[node] is Unknown and id(obj) not in known:
                matched[node], known[id(obj)] = obj, node
            else:
                is_taken[index] = is_same[index] = False
        for how, table in zip(form.storages, tables, strict=True):
            whole: tuple[list[Any], ...] = (nodes, objects, *table)
            taken, *columns = (list(compress(each, is_taken)) for each in whole)
            numbers = description.row_numbers(taken, how)
            for part, entries in baseline.store(package, how, *columns):
                self._entries.update(zip(numbers[part], entries, strict=True))
        if form is outlines.GLOBALS:  # A module with a replaced global needs a closer look.
            closer = {node for node, _ in self._replacements}
            is_same = [
                same and node not in closer for same, node in zip(is_same, nodes, strict=True)
            ]
        for node in compress(nodes, map(is_not, is_taken, is_same)):
            self._differing.add(node)
            for child, value in self._candidates(node):
                if place_of(self._holders[child])[0] == node:
                    beneath[0].append(child)
                    beneath[1].append(value)
        same = list(compress(nodes, is_same))
        ends = map(self._starts.__getitem__, map(add, same, repeat(1)))
        places = list(chain.from_iterable(map(range, map(self._starts.__getitem__, same), ends)))
        children = found.children(is_same)
        is_held = bytes(map(self._fresh.is_held.__getitem__, places))
        self._unchecked[0].extend(places)
        self._unchecked[1].extend(children)
        beneath[0].extend(map(self._children.__getitem__, compress(places, is_held)))
        beneath[1].extend(compress(children, is_held))

    def _check_children(self) -> None:
        """Note the newly matched nodes whose children are not all matched in place."""
        (places, children), self._unchecked = self._unchecked, ([], [])
        expected = map(self._matched.__getitem__, map(self._children.__getitem__, places))
        self._differing |= self._nodes_at(compress(places, map(is_not, expected, children)))

    def _nodes_at(self, places: Iterable[int]) -> set[int]:
        """Return the nodes that have the children at some places."""
        return {bisect_right(self._starts, place) - 1 for place in places}

    def _lost_definitions(self, waiting: Iterable[int]) -> Iterator[tuple[int, Any, int]]:
        """Pair functions and classes that are no longer in their places with any of their kinds.

        A patch usually keeps the original, to call it. That must still lead to the worker's own.
        """
        flags, kinds = column(self._fresh.flags), column(self._fresh.kinds)
        lost = {
            kinds[child]: (child, node)
            for node in waiting
            for child in self._children_of(node)
            if self._matched[child] is Unknown and flags[child] & description.NAMED
        }
        classes = {column(self._fresh.class_tokens)[child] for child, _ in lost.values()}
        callables = list(filter(callable, gc.get_objects())) if lost else []
        has_class = map(classes.__contains__, self._outliner.class_tokens(callables))
        others = [obj for obj in compress(callables, has_class) if id(obj) not in self._nodes]
        for obj, kind in zip(others, self._outliner.kinds(others), strict=True):
            if place := lost.get(kind):
                yield place[0], obj, place[1]

    def _settle(self) -> dict[int, Differences]:
        """Return how each node differs, after finding those that count as replaced."""
        objects, differences, due = self._matched[:], {}, self._differing
        while due:
            differences.update(
                {node: self._aligner.differences(node, objects[node]) for node in due}
            )
            in_place = (node for node in differences if self._matched[node] is objects[node])
            replaced = {node for node in in_place if self._is_replaced(node, differences[node])}
            for node in replaced:
                self._put_stand_in(node)
            places = compress(count(), map(replaced.__contains__, self._children))
            holders = self._nodes_at(places) if replaced else ()
            due = {node for node in holders if objects[node] is not Unknown}
        return differences

    def _is_replaced(self, node: int, differences: Differences) -> bool:
        """Whether a worker's object could not be given these differences in place."""
        parts = differences.get(storage.COMPILED_PARTS)
        if parts is not None and storage.COMPILED_PARTS.edit(self._matched[node], *parts):
            # Compiled code may hold a module's global too, and would not see a replacement.
            return place_of(self._holders[node])[0] not in self._modules
        if any(not how.can_change for how in differences):
            return True
        if differences and _drops_thread(self._matched[node]):
            return True
        if (fields := differences.get(storage.FUNCTION)) is not None:
            closure = dict(zip(*fields, strict=True))["__closure__"]
            if closure is not self._matched[node].__closure__:  # That cannot be assigned.
                return True
        # No path leads into a set's member or a dict's key. And what replaces a holder must find
        # its parts changed as it is rebuilt, which is before any change is made in place.
        while differences and (number := self._holder_of(node)) != NO_NODE:
            holder, how = place_of(number)
            if how.rank == storage.NO_STEP or type(self._matched[holder]) is baseline.Replaced:
                return True
            is_dict = type(how) is storage.DictItems
            if is_dict and ~node in self._aligner.rows_of(holder)[how].key_items:
                return True
            node = holder
        return False

    def _put_stand_in(self, node: int) -> None:
        stand_in = self._matched[node] = baseline.Replaced()
        for how in self._aligner.rows_of(node):
            if row_number(node, how) in self._entries:
                self._entry(node, how).replace_object(stand_in)

    def _holder_of(self, node: int) -> int:
        """Return the row of a node's holder or, if no path leads there, where it was found."""
        if node not in self._found_in or self._has_whole_path(node):
            return self._holders[node]
        holder = self._found_in[node]
        rows = self._aligner.rows_of(holder).items()
        return row_number(holder, next(k for k, v in rows if ~node in (*v.key_items, *v.items)))

    def finish(self) -> None:
        """Give the baseline's entries their nodes' rows, and each object its holder."""
        differing = self._settle()
        for node, differences in differing.items():
            for how, row in differences.items():
                self._entry(node, how).rewrite(*row)
        rows = list(self._holders)
        for node in self._found_in:
            rows[node] = self._holder_of(node)
        self._nodes.clear()  # `holders` is as large, and can have its memory.
        is_matched = list(map(is_not, self._matched, repeat(Unknown)))
        entries = map(self._entries.get, compress(rows, is_matched), repeat(baseline.NO_HOLDER))
        left_out = baseline.holders.copy()
        baseline.holders.update(
            zip(map(id, compress(self._matched, is_matched)), entries, strict=True)
        )
        baseline.holders.update(left_out)
        baseline.kept_alive.extend(self._matched)
        for name, logger in self._loggers.items():
            home = self._modules[self._fresh.loggers[name][0]]
            package = ownership.package_of(baseline.module_names[id(home)])
            ((_, new),) = baseline.store(package, storage.LOGGERS, [home], [(name,)], [(logger,)])
            if baseline.holder_of(logger) is None:
                baseline.holders[id(logger)] = new.start
        self._drop_noise(differing)

    def _drop_noise(self, differing: dict[int, Differences]) -> None:
        """Noise that no path leads to could not be carried, and would only give a warning."""
        for node in filter(self._is_noisy, differing):
            obj = self._matched[node]
            if differing[node] and type(obj) is not baseline.Replaced and not paths.path_of(obj):
                for how in differing[node]:
                    entry = self._entry(node, how)
                    entry.rewrite(*entry.present())

    def _entry(self, node: int, how: storage.Storage) -> baseline.Entry:
        return baseline.Entry(self._entries[row_number(node, how)])

    def _has_whole_path(self, node: int) -> bool:
        """Whether a node's holders lead to a module, and are all matched, with no key of noise."""
        while node not in self._modules:
            holder, how = place_of(self._holders[node])
            is_noisy = self._is_noisy(holder) and not how.is_attribute
            if self._matched[holder] is Unknown or (is_noisy and node in self._found_in):
                return False
            node = holder
        return True

    def _is_noisy(self, node: int) -> bool:
        return bool(column(self._fresh.flags)[node] & description.NOISY)
