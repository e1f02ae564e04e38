"""h5py, LMDB, DuckDB and SQLAlchemy: a worker opens the same store again, on first use.

Each `_describe_*` runs in the parent, and each `_open_*` in a worker (see `_pickling.reopening`).
This file is loaded if any of the libraries is imported, so it imports none at the top.
"""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from .._compat import struct_access
from .._inspect import graph
from .._libraries.recorded_opens import FileStamp, hdf5_files
from .._pickling import instances, recipes, stand_ins
from .._pickling.recipes import Attachments, Call, InexactCopy, Recipe, Refusal, reducer
from .._pickling.reopening import (
    IN_WORKER,
    ONLY_ASKING,
    Reopening,
    descriptor_of,
    held_file,
    opened,
    reader,
    unopened,
)
from .registry import is_imported, register


def register_types() -> None:
    """Register the compiled classes whose names say `builtins`, or depend on the version."""
    if is_imported("lmdb"):
        reader(sys.modules["lmdb"].Environment)(_describe_environment)
        reader(sys.modules["lmdb"].Transaction)(_describe_transaction)
    if is_imported("duckdb"):
        reader(sys.modules["duckdb"].DuckDBPyConnection)(_describe_duckdb)


# --- h5py: groups and datasets are looked up by name in the reopened file ---


def _hdf5_file(obj: Any, attachments: Attachments) -> tuple[object, dict[str, Any]]:
    """Return the file of an h5py object, and the options with which to open that."""
    if not obj.id.valid:
        raise Refusal("It belongs to an HDF5 file that has been closed.", "Open the file again.")
    file = obj.file
    if file.driver in ("core", "fileobj"):
        raise Refusal(
            f"It belongs to an HDF5 file with the {file.driver!r} driver, which has no path.",
            "Open the file in the worker.",
        )
    stamp = hdf5_files.get(file.id.fileno)
    if stamp is None:  # "sec2" is the default driver, on one descriptor.
        is_plain = file.driver == "sec2"
        descriptor = file.id.get_vfd_handle() if is_plain else None
        stamp = held_file(file.filename, attachments, descriptor)
        stamp = stamp if is_plain else FileStamp.of(file.filename)
    if file.mode != "r":
        file.flush()  # Fork would copy what is still in HDF5's cache.
    if file.mode != "r" or file.swmr_mode:
        stamp = stamp.allowing_writes()
    # Read-only, since HDF5 allows one writer, and unlocked, since the parent may be that writer.
    options = {"driver": file.driver, "swmr": file.mode == "r" and file.swmr_mode, "locking": False}
    if not stamp.status and file.driver != "sec2":  # The name is a URL, or a pattern for several.
        return file.filename if "://" in stamp.name else stamp.path, options
    return stamp, options


@reader("h5py._hl.files.File")
def _describe_file(file: Any, attachments: Attachments) -> Reopening:
    return Reopening(_open_file, _hdf5_file(file, attachments))


def _open_file(path: str, options: dict[str, Any]) -> Any:
    import h5py

    return h5py.File(path, "r", **options)


@reader("h5py._hl.group.Group", "h5py._hl.dataset.Dataset", "h5py._hl.datatype.Datatype")
def _describe_member(member: Any, attachments: Attachments) -> Reopening:
    return Reopening(_open_member, (*_hdf5_file(member, attachments), member.name))


def _open_member(path: str, options: dict[str, Any], name: str) -> Any:
    return _open_file(path, options)[name]


@reader("h5py._hl.attrs.AttributeManager")
def _describe_attributes(manager: Any, attachments: Attachments) -> Reopening:
    h5py = sys.modules["h5py"]
    cls = h5py.Dataset if isinstance(manager._id, h5py.h5d.DatasetID) else h5py.Group
    return _describe_member(cls(manager._id), attachments)._replace(function=_open_attributes)


def _open_attributes(path: str, options: dict[str, Any], name: str) -> Any:
    return _open_member(path, options, name).attrs


def _capture_h5py() -> dict[str, Any]:
    config = sys.modules["h5py"].get_config()
    return {name: getattr(config, name) for name in ("track_order", "complex_names", "bool_names")}


def _restore_h5py(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        setattr(sys.modules["h5py"].get_config(), name, value)


register("h5py", _capture_h5py, _restore_h5py)
# A worker only reads, so a holder with a `__getstate__` of its own may know better.
for _name in ("files.File", "group.Group", "dataset.Dataset", "datatype.Datatype"):
    recipes.REFUSAL_CHECKS[f"h5py._hl.{_name}"] = lambda x: not x.id.valid or x.file.mode != "r"

# --- LMDB: environments are opened again, and read transactions begun again ---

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


# --- DuckDB: a database in one file is opened again, to be read ---

# DuckDB's lock keeps other processes out of a file that is open for writing, even to read. So the
# snapshot has a copy of such a file, up to this many bytes.
_LARGEST_COPY = 256 << 20
_SETTINGS = "select name, value from duckdb_settings()"
_OWN_SETTINGS = ("access_mode", "temp_directory", "duckdb_api")  # `connect` chooses these.
_DATABASES = "select path, readonly from duckdb_databases() where not internal"
_TEMPORARY = (
    "select table_name from duckdb_tables() where temporary"
    " union all select view_name from duckdb_views() where temporary and not internal"
)


def _describe_duckdb(connection: Any, attachments: Attachments) -> Reopening:
    with connection.cursor() as cursor:  # A cursor is a second connection to the same database.
        databases = cursor.execute(_DATABASES).fetchall()
        settings = dict(cursor.execute(_SETTINGS).fetchall())
    if len(databases) != 1 or not databases[0][0]:
        raise Refusal("It is a DuckDB connection to memory, or to several databases.", IN_WORKER)
    if (own := _own_duckdb_settings(connection)) is None:
        cause = (
            "It is a DuckDB connection with rows still to fetch. A worker does not get those, nor"
            " any setting, temporary table or open transaction that only this connection has."
        )
        remedy = "Use fetchall() for the last query before the workers start."
        attachments.inexact_copies.append(InexactCopy(connection, cause, remedy))
    with sys.modules["duckdb"].connect() as fresh:
        defaults = dict(fresh.execute(_SETTINGS).fetchall())
    settings = {k: v for k, v in (own or settings).items() if v != defaults.get(k)}
    path, is_read_only = databases[0]
    file = held_file(path, attachments)
    log = FileStamp.of(f"{file.path}.wal")
    files = [file, log] if log.status else [file]
    if is_read_only or not file.status:
        return Reopening(_open_duckdb, (file, settings), other_files=files[1:])
    # To open and close the file here would release DuckDB's lock, so use DuckDB's descriptor.
    descriptor = descriptor_of(file)
    if (
        sys.platform == "win32"
        or descriptor is None
        or sum(each.status[2] for each in files) > _LARGEST_COPY
    ):
        cause = "It is a DuckDB connection that has locked its file for writing."
        raise Refusal(cause, "Open it with read_only=True.")
    if attachments.notes.get(ONLY_ASKING):
        return Reopening(_open_duckdb_copy)
    contents = {os.path.basename(file.path): os.pread(descriptor, file.status[2], 0)}
    if log.status:
        with open(log.path, "rb") as stream:
            contents[os.path.basename(log.path)] = stream.read()
    # A connection and its cursors share one copy.
    contents = attachments.notes.setdefault("duckdb", {}).setdefault(file.path, contents)
    return Reopening(_open_duckdb_copy, (contents, settings))


def _own_duckdb_settings(connection: Any) -> dict[str, Any] | None:
    """Return a connection's settings, or None if a query would disturb its pending result."""
    duckdb = sys.modules["duckdb"]
    if duckdb.__version__.startswith(("0.", "1.")) and connection.description is not None:
        return None  # These versions drop the result. Later ones refuse the query.
    try:
        settings = dict(connection.sql(_SETTINGS).fetchall())
    except duckdb.Error:
        return None
    held = connection.sql(_TEMPORARY).fetchall()
    with contextlib.suppress(duckdb.CatalogException):  # Variables are from DuckDB 1.1.
        held += connection.sql("select name from duckdb_variables()").fetchall()
    if held:
        raise Refusal(f"It is a DuckDB connection with the temporary {held[0][0]}.", IN_WORKER)
    if len({connection.sql("select txid_current()").fetchall()[0] for _ in range(2)}) == 1:
        cause = "It is a DuckDB connection with an open transaction."
        raise Refusal(cause, "Commit before the workers start.")
    return settings


def _open_duckdb_copy(contents: dict[str, bytes], settings: dict[str, Any]) -> Any:
    import tempfile

    with tempfile.TemporaryDirectory() as folder:  # DuckDB keeps the copy open once it is deleted.
        for name, content in contents.items():
            with open(os.path.join(folder, name), "wb") as stream:
                stream.write(content)
        return _open_duckdb(os.path.join(folder, next(iter(contents))), settings)


def _open_duckdb(path: str, settings: dict[str, Any]) -> Any:
    import duckdb

    connection = duckdb.connect(path, read_only=True)
    present = dict(connection.execute(_SETTINGS).fetchall())
    for name in sorted(settings, key="lock_configuration".__eq__):
        if name not in _OWN_SETTINGS and settings[name] != present.get(name):
            connection.execute(f'set "{name}" = ?', [settings[name]]).fetchall()
    return connection


# --- SQLAlchemy: an engine is copied like any object, except for its pool's idle connections ---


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
    from . import sqlite

    try:
        state, calls = sqlite.describe(connection, attachments, may_be_deleted=True)
    except Refusal:
        return None
    files = [held_file(path, attachments).allowing_writes() for path in state.files]
    how = Reopening(sqlite.open_connection, (state, calls), in_place=True, other_files=files)
    return unopened(cls, how)
