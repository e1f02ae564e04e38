"""Instances that pickle mishandles: shared dicts, delegation, containers, cycles in sets."""

import collections
import dataclasses
import datetime
import random
import types
from multiprocessing import Process


class Borg:
    state = {}

    def __init__(self):
        self.__dict__ = Borg.state


class AttrDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Delegate:
    def __init__(self, inner):
        object.__setattr__(self, "inner", inner)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __setattr__(self, name, value):
        raise AttributeError("read only")


class Disguised:
    __class__ = property(lambda self: int)


class Person:
    def __init__(self, name):
        self.name, self.friends = name, set()

    def __hash__(self):
        return hash(self.name)

    def __eq__(self, other):
        return self.name == other.name


@dataclasses.dataclass(frozen=True)
class Key:
    parts: tuple
    table: dict = dataclasses.field(compare=False, default_factory=dict)


class Failure(OSError):
    def __init__(self, path, *, retries):
        super().__init__(2, "missing", path)
        self.retries = retries


class Counting(list):
    appended = 0

    def append(self, item):
        Counting.appended += 1
        super().append(item)


class Metres(float):
    def __new__(cls, feet, note):
        made = super().__new__(cls, feet * 0.25)
        made.note = note
        return made


class Stamp(datetime.date):
    def __new__(cls, year):
        return super().__new__(cls, year, 1, 2)


class Dice(random.Random):
    def __init__(self, sides):
        super().__init__(3)
        self.sides = sides


class Unpicklable:
    def __reduce__(self):
        raise TypeError("never pickle me")


class Singleton:
    instance = None

    def __new__(cls, required):
        cls.instance = cls.instance or super().__new__(cls)
        return cls.instance


def work(things):
    things.borgs[0].x = 1
    things.config.b = 2
    print(things.borgs[1].x, Borg.state, things.config, things.delegate.upper())
    print(isinstance(things.disguised, int), type(things.disguised).__name__)
    ann = things.ann
    print([(f.name, ann in f.friends) for f in ann.friends], things.key.table[Key((1, "a"))])
    error = things.error
    print(error.errno, error.filename, error.retries, repr(error.__cause__), error)
    print(things.counting, Counting.appended, things.metres, things.metres.note)
    print(things.stamp.isoformat(), things.stamp.note, things.dice.sides, things.dice.random())
    print(things.tree["a"]["b"], things.tree["new"] == {}, things.recent, things.recent.maxlen)
    print(list(things.ordered), things.counter.most_common(1), things.counter.note)
    print(things.refusing.value, things.single is Singleton(0), things.shadowed.upper())
    things.view[0] = 65
    print(
        things.buffer,
        things.stride.tolist(),
        next(things.iterator),
        things.loop[0][0] is things.loop,
    )


def tree():
    return collections.defaultdict(tree)


def main():
    things = types.SimpleNamespace(borgs=[Borg(), Borg()], config=AttrDict(a=1))
    things.delegate, things.disguised = Delegate("text"), Disguised()
    things.ann, bob = Person("ann"), Person("bob")
    things.ann.friends.add(bob)
    bob.friends.add(things.ann)
    things.key = Key((1, "a"))
    things.key.table[things.key] = "found"
    things.error = Failure("a.txt", retries=3)
    things.error.__cause__ = KeyError("why")
    things.counting, things.metres = Counting(), Metres(8, "tall")
    things.counting.append(1)
    things.stamp, things.dice = Stamp(2020), Dice(6)
    things.stamp.note = "noted"
    things.tree, things.recent = tree(), collections.deque([1, 2, 3], maxlen=2)
    things.tree["a"]["b"] = 1
    things.ordered, things.counter = collections.OrderedDict(a=1, b=2), collections.Counter("aab")
    things.ordered.move_to_end("a")
    things.counter.note = "kept"
    things.refusing, things.single = Unpicklable(), Singleton(0)
    things.refusing.value = 7
    things.shadowed = collections.UserString("x")
    original = things.shadowed.upper
    things.shadowed.upper = lambda: f"<{original()}>"
    things.buffer = bytearray(b"abcdef")
    things.view, things.stride = memoryview(things.buffer)[1:], memoryview(things.buffer)[::-2]
    things.iterator = iter([1, 2, 3])
    next(things.iterator)
    things.loop = ([],)
    things.loop[0].append(things.loop)
    process = Process(target=work, args=(things,))
    process.start()
    process.join()


if __name__ == "__main__":
    main()
