"""DuckDB: a database in one file is opened again, to be read."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import Any

from ..._libraries.recorded_opens import FileStamp
from ..._pickling.recipes import Attachments, InexactCopy, Refusal
from ..._pickling.reopening import (
    IN_WORKER,
    ONLY_ASKING,
    Reopening,
    descriptor_of,
    held_file,
    reader,
)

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


reader(importlib.import_module("duckdb").DuckDBPyConnection)(_describe_duckdb)
