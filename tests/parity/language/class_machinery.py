"""Metaclasses, subclass hooks, descriptors and slots act once, and keep their effects."""

import abc
import enum
import functools
import typing
from multiprocessing import Process

events = []


class Meta(type):
    made = []

    def __new__(mcs, name, bases, body, *, tag):
        events.append(f"meta {name}")
        cls = super().__new__(mcs, name, bases, {**body, "tag": tag})
        mcs.made.append(cls)
        return cls

    def __init__(cls, name, bases, body, *, tag):
        super().__init__(name, bases, body)

    def __setattr__(cls, name, value):
        raise AttributeError("frozen class")

    def __eq__(cls, other):
        return cls is other

    @property
    def label(cls):
        return "from the metaclass"


class Frozen(metaclass=Meta, tag="a"):
    label = "from the class"


class Plugin:
    by_name = {}

    def __init_subclass__(cls, *, name):
        events.append(f"subclass {name}")
        Plugin.by_name[name] = cls


class Field:
    def __set_name__(self, owner, name):
        events.append(f"field {name}")
        self.name = "_" + name

    def __get__(self, obj, owner):
        return self if obj is None else getattr(obj, self.name)

    def __set__(self, obj, value):
        setattr(obj, self.name, value * 2)


class Csv(Plugin, name="csv"):
    zebra = 1
    width = Field()

    def apple(self):
        return 2

    @functools.cached_property
    def total(self):
        events.append("total")
        return self.width + 1


class Slotted:
    __slots__ = ("__hidden", "a", "unset")

    def __init__(self):
        self.a, self.__hidden = 1, 2

    def hidden(self):
        return self.__hidden


class Mixed(Slotted):
    pass


class Planet(enum.Enum):
    EARTH = (5.9, 6.3)
    HOME = (5.9, 6.3)

    def __init__(self, mass, radius):
        self.mass = mass


class Permission(enum.IntFlag):
    READ = 1
    WRITE = 2


class Mode(str, enum.Enum):
    FAST = "fast"


@typing.runtime_checkable
class Sized(typing.Protocol):
    def size(self) -> int: ...


class Row(typing.TypedDict):
    name: str


class Pair(typing.NamedTuple):
    left: int
    right: "Pair | None" = None


class Shape(abc.ABC):
    @property
    @abc.abstractmethod
    def area(self): ...


UserId = typing.NewType("UserId", int)
P = typing.ParamSpec("P")


def make_hidden_subclasses():
    return [type(f"Hidden{n}", (Slotted,), {}) for n in range(3)]


def work(csv, slotted, mixed, flags):
    print(events)
    print(Frozen.tag, Frozen.label, Frozen().label, Meta.made[0] is Frozen, len(Meta.made))
    print(Plugin.by_name["csv"] is Csv, csv.width, csv.total, csv.total, events[-1])
    print([name for name in vars(Csv) if not name.startswith("_")])
    print(slotted.a, slotted.hidden(), hasattr(slotted, "unset"), hasattr(slotted, "__dict__"))
    print(mixed.a, vars(mixed), [cls.__name__ for cls in Slotted.__subclasses__()])
    print(Planet.HOME is Planet.EARTH, Planet((5.9, 6.3)).mass, [p.name for p in Planet])
    print(flags is (Permission.READ | Permission.WRITE), int(flags), Mode("fast") is Mode.FAST)
    print(isinstance(csv, Sized), Row(name="x"), sorted(Row.__required_keys__))
    print(Pair(1)._replace(left=2), UserId(3), P.__name__, sorted(Shape.__abstractmethods__))
    print(typing.get_type_hints(Pair)["left"].__name__)

    class Late(Plugin, name="late"):
        pass

    print(sorted(Plugin.by_name), flush=True)


if __name__ == "__main__":
    hidden = make_hidden_subclasses()
    csv, mixed = Csv(), Mixed()
    csv.width, mixed.extra = 4, 5
    process = Process(target=work, args=(csv, Slotted(), mixed, Permission(3)))
    process.start()
    process.join()
