"""frozenlist: aiohttp keeps its signals in these, and Cython cannot pickle their flag."""

from __future__ import annotations

from typing import Any

from ..._compat import layout
from ..._pickling.instances import make_empty
from ..._pickling.recipes import Call, Recipe, reducer


@reducer("frozenlist._frozenlist.FrozenList")
def _reduce_frozen_list(items: Any, _attachments: object) -> Recipe:
    filling = Call(_fill_frozen_list, items, list(items), items.frozen)
    return Recipe(make_empty, (type(items),), [filling])


def _fill_frozen_list(items: Any, contents: list[Any], is_frozen: bool) -> None:
    base: Any = layout.native_base(type(items))
    base.__init__(items, contents)
    if is_frozen:
        base.freeze(items)
