"""LMDB: environments are opened again, and read transactions begun again."""

from __future__ import annotations

import os
from typing import Any

import lmdb

from .._compat import struct_access
from .._pickling.recipes import Attachments, Recipe, Refusal, attempt, reducer

_ENVIRONMENT = "an LMDB environment"
_MAX_DATABASES = 128  # The original's limit cannot be read.


@reducer(lmdb.Environment)
def _reduce_environment(environment: Any, attachments: Attachments) -> Recipe:
    attachments.one_each = True
    info = environment.info()
    options = {
        **environment.flags(),
        "map_size": info["map_size"],
        "max_readers": info["max_readers"],
    }
    options["max_readers"] = options["max_readers"] or 126
    return Recipe(attempt, (_ENVIRONMENT, _open, (os.path.abspath(environment.path()), options)))


def _open(path: str, options: dict[str, Any]) -> Any:
    return lmdb.open(path, create=False, max_dbs=_MAX_DATABASES, **options)


@reducer(lmdb.Transaction)
def _reduce_transaction(transaction: Any, _attachments: Attachments) -> Recipe:
    environment = struct_access.object_within(transaction, lmdb.Environment)
    if environment is not None and _sees_latest_main_database(transaction, environment):
        return Recipe(
            attempt, ("an LMDB transaction", _begin, (environment, _uses_buffers(transaction)))
        )
    raise Refusal(
        "It is an LMDB transaction that writes, reads a named database, or has been overtaken.",
        "Keep the environment, and call begin() on it in the worker.",
    )


def _sees_latest_main_database(transaction: Any, environment: Any) -> bool:
    if transaction.id() != environment.info()["last_txnid"]:
        return False
    return bool(transaction.stat() == environment.stat())


def _uses_buffers(transaction: Any) -> bool:
    with transaction.cursor() as cursor:
        return cursor.first() and type(cursor.key()) is memoryview


def _begin(environment: Any, buffers: bool) -> Any:
    return environment.begin(buffers=buffers)
