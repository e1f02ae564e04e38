"""Classes made by attrs and pydantic, and wrapt's proxies, behave as in the parent."""
# needs: attrs, pydantic, wrapt

import enum
from multiprocessing import Pool
from typing import Annotated, Generic, TypeVar

import attrs
import pydantic
import wrapt

T = TypeVar("T")


@attrs.frozen(cache_hash=True)
class Point:
    x: int = attrs.field(validator=attrs.validators.ge(0))
    tags: tuple = attrs.Factory(tuple)


class Colour(enum.Enum):
    RED = "red"


class Tree(pydantic.BaseModel):
    size: Annotated[int, pydantic.Field(gt=0)]
    colour: Colour = Colour.RED
    children: list["Tree"] = []
    _note: str = pydantic.PrivateAttr("private")

    @pydantic.computed_field
    @property
    def double(self) -> int:
        return self.size * 2


class Box(pydantic.BaseModel, Generic[T]):
    item: T


@wrapt.decorator
def loudly(wrapped, instance, args, kwargs):
    return wrapped(*args, **kwargs).upper()


class Speaker:
    @loudly
    def say(self, text):
        return text


class Counted(wrapt.ObjectProxy):
    def __init__(self, wrapped):
        super().__init__(wrapped)
        self._self_uses = 5


def work(_):
    parsed = Tree.model_validate({"size": 1, "children": [{"size": "2"}]})
    return [
        (seen[Point(1)], attrs.evolve(Point(1), x=2), attrs.fields(Point).x.name),
        (parsed.model_dump(mode="json"), tree._note, tree == Tree(size=3), type(parsed) is Tree),
        (IntBox(item="4").item, isinstance(box, IntBox), Box[str](item="a").item),
        (
            say("hi"),
            Speaker().say("ho"),
            counted + [2],
            counted._self_uses,
            counted.__wrapped__ is items,
        ),
    ]


if __name__ == "__main__":
    seen, tree, IntBox = {Point(1): "seen"}, Tree(size=3), Box[int]
    box, say, items = IntBox(item=1), Speaker().say, [1]
    counted = Counted(items)
    with Pool(1) as pool:
        print(*pool.map(work, [0])[0], sep="\n")
