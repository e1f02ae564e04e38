# needs: numpy
"""Long lists of small objects keep their values, types, identities and shared memory."""

import collections
import dataclasses
import enum
import multiprocessing
import threading
import weakref

import numpy as np

COUNT = 300
Point = collections.namedtuple("Point", "x y")
Kind = enum.Enum("Kind", "CAT DOG")


@dataclasses.dataclass
class Sample:
    path: str
    box: object
    extra: object = None


@dataclasses.dataclass(frozen=True)
class Key:
    name: str


class Slotted:
    __slots__ = ("first", "second")

    def __init__(self, first):
        self.first, self.second = first, [first, (first, f"no. {first}")]


class Picker:
    """Its hook reaches an item of a list by a second route."""

    def __init__(self, items):
        self.items, self.rows = items, (n for n in range(2))
        next(self.rows)

    def __getstate__(self):
        return {"items": self.items, "last": Later(self.items)}


class Later:
    def __init__(self, items):
        self.items, self.rows = items, (n for n in range(2))
        next(self.rows)

    def __reduce__(self):
        return list, ([self.items[-1]],)


def samples(extra=lambda n: None):
    return [Sample(f"{n}.jpg", np.full((2, n % 3), n, "f4"), extra(n)) for n in range(COUNT)]


def ordinary():
    table = np.arange(COUNT * 4).reshape(COUNT, 4)
    mixed = [None, 1.5, Kind.DOG, "text", {"a": [1]}, {2: 3}, {1}, np.dtype("i1"), (), b"x"]
    data = {
        "samples": samples(lambda n: mixed[n % 10] if n % 7 else {"n": n, "tags": [str(n)]}),
        "rows": list(table),
        "table": table,
        "columns": [table[:, n % 4] for n in range(COUNT)],
        "reshaped": [np.arange(4.0).reshape(2, 2) for _ in range(COUNT)],
        "kinds": [np.array([n], ["M8[D]", ">i2", "U3", "O", "?"][n % 5]) for n in range(COUNT)],
        "fortran": [np.ones((2, 3), order="F") for _ in range(COUNT)],
        "points": [Point(n, np.array(n)) for n in range(COUNT)],
        "slotted": [Slotted(n + 1000) for n in range(COUNT)],
        "by_key": {Key(str(n)): collections.OrderedDict(b=n, a=[n]) for n in range(COUNT)},
    }
    data["samples"][5].box.flags.writeable = False
    data["first"], data["view"] = data["samples"][1], data["samples"][2].box[0]
    data["weak"] = (
        weakref.ref(data["slotted"][0].second[0].__class__),
        weakref.ref(data["samples"][4]),
    )
    data["samples"][8].extra = data["samples"]

    def check():
        items = data["samples"]
        print([(s.path, s.box.tolist(), s.box.dtype, s.extra) for s in items[:8] + items[-3:]])
        print(data["first"] is items[1], items[8].extra is items, data["weak"][1]() is items[4])
        print(items[14].extra is not items[21].extra, items[24].extra is items[34].extra)
        data["view"][0] = -1
        data["rows"][3][1] = -2
        print(
            items[2].box[0, 0],
            data["table"][3],
            data["columns"][1][3],
            data["rows"][3].base is data["table"].base,
        )
        print(items[5].box.flags.writeable, items[7].box.flags.owndata, data["fortran"][9].strides)
        print(data["reshaped"][7].tolist(), data["reshaped"][7].base.shape, data["kinds"][-5:])
        print(data["points"][9], data["slotted"][9].second, end=" ")
        print(type(data["by_key"][Key("9")]).__name__, list(data["by_key"][Key("9")].items()))

    return check


def in_two_lists():
    everything = samples(lambda n: Kind.CAT)
    early, train = everything[3], everything[::2] * 2
    groups = collections.defaultdict(list, all=everything)

    def check():
        train[1].path = "changed"
        print(early is everything[3], everything[2].path, train[0] is train[COUNT // 2])
        print(groups["all"] is everything, train[-1].box.tolist(), train[-1].extra is Kind.CAT)

    return check


def known_by_id():
    items, owned = samples(), samples(lambda n: threading.get_ident())
    names = {id(items[n]): n for n in (3, 4)}
    return lambda: print(names[id(items[4])], owned[0].extra == threading.get_ident())


def reached_by_a_hook():
    picker = Picker(samples())
    return lambda: print(getattr(picker, "last", picker.items)[-1] is picker.items[-1])


if __name__ == "__main__":
    for make in (ordinary, in_two_lists, known_by_id, reached_by_a_hook):
        worker = multiprocessing.Process(target=make())
        worker.start()
        worker.join()
