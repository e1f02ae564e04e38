"""SQLAlchemy: an engine is copied like any object, except for its pool's idle connections."""

from __future__ import annotations

import sys
from typing import Any

from ..._inspect import graph
from ..._pickling import instances, stand_ins
from ..._pickling.recipes import Attachments, Call, Recipe, Refusal, reducer
from ..._pickling.reopening import Reopening, held_file, unopened
from ..registry import is_imported


@reducer("sqlalchemy.pool.base._ConnectionRecord")
def _reduce_pool_entry(entry: Any, attachments: Attachments) -> Recipe:
    attributes = dict(graph.attributes(entry))
    connection = attributes.get("dbapi_connection")
    # A `StaticPool` gives its one connection to all, so that may be in use with no `fairy_ref`.
    is_queued = "QueuePool" in type(attributes.get("_ConnectionRecord__pool")).__name__
    if connection is not None and is_queued and attributes.get("fairy_ref") is None:
        attributes["dbapi_connection"] = _idle_connection(connection, attachments)
    filling = Call(instances.set_attributes, entry, list(attributes.items()))
    return Recipe(instances.make_empty, (type(entry),), [filling], attributes=False)


def _idle_connection(connection: Any, attachments: Attachments) -> object:
    """Return what a worker's pool gets. For None, SQLAlchemy connects anew when it needs to."""
    cls = stand_ins.real_class(connection)
    if cls is not type(connection):  # This process is a worker, which sends on what it got.
        return connection
    if not is_imported("sqlite3") or not issubclass(cls, sys.modules["sqlite3"].Connection):
        return None
    from .. import sqlite

    try:
        state, calls = sqlite.describe(connection, attachments, may_be_deleted=True)
    except Refusal:
        return None
    files = [held_file(path, attachments).allowing_writes() for path in state.files]
    how = Reopening(sqlite.open_connection, (state, calls), in_place=True, other_files=files)
    return unopened(cls, how)
