"""rtree: an index's own pickle drops its entries, and may overwrite its file as it loads."""

from __future__ import annotations

import sys
from typing import Any

from ..._pickling.instances import make_empty, reduce_by_hooks
from ..._pickling.recipes import (
    Attachments,
    Call,
    InexactCopy,
    Recipe,
    Refusal,
    attempt_step,
    reducer,
)
from ..._pickling.reopening import IN_WORKER


@reducer("rtree.index.Index")
def _reduce_index(index: Any, attachments: Attachments) -> Recipe:
    module, properties = sys.modules["rtree.index"], index.properties
    if properties.storage != module.RT_Memory and not properties.overwrite:
        return reduce_by_hooks(index, None)  # A worker opens the same storage.
    if properties.type != module.RT_RTree or isinstance(index, module.RtreeContainer):
        raise Refusal("It is an R-tree of moving points or of objects, which are in C.", IN_WORKER)
    base = module.Index
    items = base.intersection(index, base.get_bounds(index), objects=True) if len(index) else ()
    entries = [(i.id, i.bbox if index.interleaved else i.bounds, i.object) for i in items]
    if len(entries) > properties.leaf_capacity:
        cause = "It is an R-tree. It has the same entries, but may list them in another order."
        remedy = "Sort what a query returns, and name the global in a call of spawnsafe.keep()."
        attachments.inexact_copies.append(InexactCopy(index, cause, remedy))
    attributes = {name: value for name, value in vars(index).items() if name != "handle"}
    filling = Call(attempt_step, "an R-tree", _fill_index, index, attributes, entries)
    return Recipe(make_empty, (type(index),), [filling], attributes=False)


def _fill_index(index: Any, attributes: dict[str, Any], entries: list[Any]) -> None:
    from rtree.index import Index, Property

    properties = Property(**attributes["properties"].as_dict())
    Index.__init__(index, properties=properties, interleaved=attributes["interleaved"])
    vars(index).update(attributes, properties=properties)
    for entry in entries:
        Index.insert(index, *entry)
