"""Builds a random object graph from a seed, and describes its shape, identity and behaviour.

Run as a script, it prints for each seed whether a worker sees what the parent does.
"""

import collections
import functools
import hashlib
import multiprocessing
import random
import sys
import types

try:
    import numpy
except ImportError:
    numpy = None

Pair = collections.namedtuple("NotPair", "left right")
GRAPH = None


class Builder:
    """Makes nodes first and links them afterwards, so that any of them can be part of a cycle."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes = [0]
        self.classes = []
        self.links = []

    def build(self):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        self.make_class()
        for _ in range(self.random.randint(5, 60)):
            self.nodes += self.random.choice(makers)()
        for link in self.links:
            link(self.pick())
        return self.nodes

    def pick(self):
        return self.random.choice(self.nodes)

    def make_scalar(self):
        return [self.random.choice([None, 2**70, "text", b"bytes", 1.5, object()])]

    def make_containers(self):
        listed, table = [], self.random.choice([dict, collections.OrderedDict])()
        self.links += [listed.append, listed.append, functools.partial(table.__setitem__, "key")]
        return [listed, table, table.values(), types.MappingProxyType(table)]

    def make_tuple(self):
        return [self.random.choice([Pair, lambda *two: two])(self.pick(), self.pick())]

    def make_closures(self):
        count, held = self.random.randrange(9), None

        def bump(step=self.random.randrange(1, 5)):  # noqa: B008
            nonlocal count
            count += step
            return count

        def hold(value=None):
            nonlocal held
            held = held if value is None else value
            return count

        self.links += [hold, functools.partial(setattr, bump, "note")]
        return [bump, hold, functools.partial(bump, 10)]

    def make_class(self):
        class Meta(type):
            def __call__(cls):
                cls.made += 1
                return super().__call__()

        base = self.random.choice([object, object, list, dict, *self.classes])
        metaclass = type(base) if type(base) is not type else self.random.choice([type, Meta])
        slotted, number = self.random.random() < 0.5, len(self.classes)

        class Local(base, metaclass=metaclass):
            if slotted:
                __slots__ = (f"slot{number}", *(() if hasattr(base, "label") else ("label",)))
            made = 0

            def describe(self):
                inherited = getattr(super(), "describe", list)()
                return [*inherited, number]

            def __hash__(self):
                return hash(self.label)

            def __eq__(self, other):
                return self is other

        self.classes.append(Local)
        self.links.append(functools.partial(setattr, Local, "shared"))
        return [Local]

    def make_instance(self):
        instance = self.random.choice(self.classes)()
        instance.label = f"instance {len(self.nodes)}"
        names = [n for cls in type(instance).__mro__ for n in vars(cls).get("__slots__", ())]
        names += ["extra"] * hasattr(instance, "__dict__")
        for name in names:
            if name != "label" and self.random.random() < 0.8:
                self.links.append(functools.partial(setattr, instance, name))
        if isinstance(instance, list):
            self.links.append(instance.append)
        return [instance, {instance}, instance.describe]

    make_another_instance = make_instance

    def make_views(self):
        raw = bytearray(range(24))
        views = [raw, memoryview(raw)[self.random.randrange(8) :: self.random.choice([1, 2])]]
        if numpy is not None:
            grid = self.random.choice([numpy.frombuffer(raw, "u1"), numpy.arange(24)]).reshape(4, 6)
            views += [grid, grid[self.random.randrange(4) :, :: self.random.choice([-1, 2])].T]
        return self.random.sample(views, 2)


def parts(node):
    """Return what a node is, in words, and the nodes that it holds."""
    if isinstance(node, type):
        own = {k: v for k, v in vars(node).items() if k in ("shared", "made", "describe")}
        local = "<locals>" in node.__qualname__
        return node.__name__, [*node.__bases__, type(node), *own.values()] if local else []
    if isinstance(node, types.FunctionType):
        return node.__qualname__, [*(node.__closure__ or ()), node.__defaults__, vars(node)]
    if isinstance(node, types.CellType):
        return "cell", [node.cell_contents]
    if isinstance(node, types.MethodType):
        return "method", [node.__self__, node.__func__]
    if isinstance(node, functools.partial):
        return "partial", [node.func, *node.args]
    if hasattr(node, "strides") or isinstance(node, bytearray):
        view = memoryview(node)
        return f"{type(node).__name__} {view.strides} {view.tolist()}", []
    held = [type(node)]
    if isinstance(node, (dict, types.MappingProxyType)):
        held += [part for item in node.items() for part in item]
    elif isinstance(node, (list, tuple, set)) or type(node).__name__.endswith("_values"):
        held += node
    names = [n for cls in type(node).__mro__ for n in vars(cls).get("__slots__", ())]
    held += [getattr(node, name, "unset") for name in names]
    found = isinstance(node, set) and all(member in node for member in list(node))
    return f"{found} {hasattr(node, '__dict__')}", [*held, *getattr(node, "__dict__", {}).values()]


def shape(roots):
    """Describe a graph so that two descriptions are equal only if identities are too."""
    numbers, pending, lines = {id(roots): 0}, [roots], []
    for node in pending:
        words, held = parts(node)
        labels = []
        for part in held:
            if isinstance(part, (int, float, str, bytes, type(None))):
                labels.append(repr(part))
                continue
            if id(part) not in numbers:
                numbers[id(part)] = len(numbers)
                pending.append(part)
            labels.append(f"#{numbers[id(part)]}")
        lines.append(f"{words} {labels}")
    return lines


def exercise(node):
    """Call or change a node."""
    if hasattr(node, "strides") or isinstance(node, bytearray):
        node[-1] += 1
        return None
    if isinstance(node, type):
        return node().describe()
    return node() if callable(node) else None


def observe(argument):
    roots = [GRAPH, argument]
    return shape(roots), [exercise(node) for node in [*argument, *GRAPH]], shape(roots)


def report(connection, argument):
    connection.send(observe(argument))


def main(seeds):
    global GRAPH
    for seed in seeds:
        nodes = Builder(seed).build()
        GRAPH, argument = nodes[::2], nodes[1::2]
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.Process(target=report, args=(theirs, argument))
        process.start()
        theirs.close()
        seen = ours.recv()
        process.join()
        digest = hashlib.sha256(repr(seen).encode()).hexdigest()[:16]
        print(seed, len(seen[0]), digest, "same" if seen == observe(argument) else "DIFFERENT")


if __name__ == "__main__":
    if sys.argv[1] == "fork":
        multiprocessing.set_start_method("fork")
    main(range(int(sys.argv[2]), int(sys.argv[3])))
