"""LMDB: environments are opened again, and read transactions begun again."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

from ..._compat import struct_access
from ..._pickling.recipes import Attachments, Refusal
from ..._pickling.reopening import Reopening, held_file, opened, reader

_MAX_DATABASES = 128  # A generous guess: an environment does not tell its own `max_dbs`.
_DEFAULT_MAX_READERS = 126  # That of `lmdb.open`.


def _describe_environment(environment: Any, attachments: Attachments) -> Reopening:
    info, flags, name = environment.info(), environment.flags(), environment.path()
    max_readers = info["max_readers"] or _DEFAULT_MAX_READERS
    options = {**flags, "map_size": info["map_size"], "max_readers": max_readers}
    file = held_file(os.path.join(name, "data.mdb") if flags["subdir"] else name, attachments)
    if flags["lock"] or not flags["readonly"]:  # Otherwise LMDB requires that nobody writes.
        file = file.allowing_writes()
    return Reopening(_open_environment, (file, options))


def _open_environment(path: str, options: dict[str, Any]) -> Any:
    import lmdb

    path = os.path.dirname(path) if options["subdir"] else path
    return lmdb.open(path, create=False, max_dbs=_MAX_DATABASES, **options)


def _describe_transaction(transaction: Any, _attachments: Attachments) -> Reopening:
    """A worker begins a new read transaction, so the parent's must see the latest main database."""
    environment: Any = struct_access.object_within(transaction, sys.modules["lmdb"].Environment)
    if (
        environment is None
        or transaction.id() != environment.info()["last_txnid"]
        or transaction.stat() != environment.stat()
    ):
        raise Refusal(
            "It is an LMDB transaction that writes, reads a named database, or has been overtaken.",
            "Keep the environment, and call begin() on it in the worker.",
        )
    with transaction.cursor() as cursor:  # Only a key's type shows whether `buffers=True`.
        uses_buffers = cursor.first() and type(cursor.key()) is memoryview
    return Reopening(_open_transaction, (environment, uses_buffers, transaction.id()))


def _open_transaction(environment: Any, uses_buffers: bool, number: int) -> Any:
    transaction = opened(environment).begin(buffers=uses_buffers)
    if transaction.id() != number:
        raise OSError(f"{environment.path()} has been written to since the transaction began")
    return transaction


# These compiled classes give `builtins` as their module.
reader(importlib.import_module("lmdb").Environment)(_describe_environment)
reader(importlib.import_module("lmdb").Transaction)(_describe_transaction)
