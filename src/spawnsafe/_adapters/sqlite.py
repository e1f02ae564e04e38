"""sqlite3: a connection is opened again, with its settings and with all that is only in memory."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

from .._compat import struct_access
from .._compat.records import NamedTuple
from .._pickling.instances import make_empty
from .._pickling.recipes import (
    REFUSAL_CHECKS,
    Attachments,
    Call,
    Recipe,
    Refusal,
    attempt,
    attempt_step,
    reducer,
)
from . import recorders
from .recorders import MethodCall

_WHAT = "a SQLite connection"
_CURE = "Open it in the worker, in a function given to spawnsafe.register_setup."
# Those that belong to a connection, and not to its file.
_PRAGMAS = (
    *("foreign_keys", "busy_timeout", "cache_size", "synchronous", "recursive_triggers"),
    *("mmap_size", "journal_mode", "reverse_unordered_selects", "ignore_check_constraints"),
    *("trusted_schema", "automatic_index", "legacy_alter_table", "read_uncommitted", "query_only"),
)
_Base: Any = sqlite3.Connection


class _State(NamedTuple):
    databases: list[tuple[str, str, bytes | str | None]]  # Schema, file or URI, and contents.
    detect_types: int
    statements: list[tuple[str, list[Any]]]  # Each with the rows of parameters to run it for.
    attributes: dict[str, Any]
    in_transaction: bool


def _query(connection: Any, statement: str) -> list[Any]:
    """Run a statement beneath a subclass's methods, and the connection's row factory."""
    cursor = sqlite3.Cursor(connection)
    cursor.row_factory = None
    return cursor.execute(statement).fetchall()


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


@contextlib.contextmanager
def _unobserved(connection: Any) -> Iterator[None]:
    """Keep the program's callbacks from seeing our queries, and its text factory from the rows."""
    observers = [call for call in recorders.sqlite_calls_on(connection) if call.name[:4] == "set_"]
    factory, connection.text_factory = connection.text_factory, str
    try:
        for name, args, kwargs in observers:
            getattr(_Base, name)(
                connection, None, *args[1:], *([kwargs["n"]] if "n" in kwargs else [])
            )
        yield
    finally:
        connection.text_factory = factory
        for name, args, kwargs in observers:
            getattr(_Base, name)(connection, *args, **kwargs)


def _contents(connection: Any) -> bytes | str:
    """Return the main database's pages. Python 3.10 cannot, and gives statements instead."""
    if not _query(connection, "pragma page_count")[0][0]:
        return b""
    if hasattr(_Base, "serialize"):
        return bytes(_Base.serialize(connection))
    factory, connection.row_factory = connection.row_factory, None
    try:
        version = _query(connection, "pragma user_version")[0][0]
        return "\n".join([*_Base.iterdump(connection), f"pragma user_version = {version};"])
    finally:
        connection.row_factory = factory


def contents_in_memory(connection: Any) -> bytes | str | None:
    """Return what a connection's main database holds, if that is in no file."""
    with contextlib.suppress(sqlite3.Error, Refusal, TypeError), _unobserved(connection):
        if not _query(connection, "pragma database_list")[0][2]:
            return _contents(connection)
    return None


def _databases(connection: Any) -> Iterator[tuple[str, str, bytes | str | None]]:
    for _, schema, file in _query(connection, "pragma database_list"):
        uri = recorders.sqlite_uris.get(id(connection), "") if schema == "main" else ""
        if schema == "main" and not file:
            yield schema, uri if "memory" in uri else ":memory:", _contents(connection)
        elif not file and schema != "temp":
            yield schema, ":memory:", None
        elif file and not os.path.exists(file):
            raise Refusal(f"It is {_WHAT} to {file}, which has been deleted.", _CURE)
        elif file:
            yield schema, _uri_of(file, uri.partition("?")[2]), None


def _uri_of(file: str, options: str) -> str:
    import pathlib

    return f"{pathlib.Path(file).as_uri()}?{options}" if options else file


def _statements_for(connection: Any, schema: str) -> Iterator[tuple[str, list[Any]]]:
    """Yield what makes the temporary tables again, or those of an attached database in memory."""
    prefix = _quoted(schema)
    listing = f"select type, name, sql from {prefix}.sqlite_master where name not like 'sqlite_%'"
    for kind, name, sql in sorted(_query(connection, listing), key=lambda row: row[0] != "table"):
        head, word, rest = sql.partition(f"{kind.upper()} ")
        yield f"{head}{word}{prefix}.{rest}", [()]
        table = f"{prefix}.{_quoted(name)}"
        if kind == "table":  # `+` hides a column's type from converters.
            columns = _query(connection, f"pragma {prefix}.table_info({_quoted(name)})")
            values = ", ".join(f"+{_quoted(column[1])}" for column in columns)
            rows = _query(connection, f"select {values} from {table}")
            yield f"insert into {table} values ({', '.join('?' * len(columns))})", rows


def _settings(connection: Any) -> Iterator[tuple[str, list[Any]]]:
    for name in _PRAGMAS:
        for (value,) in _query(connection, f"pragma {name}"):
            if value != "wal":  # The file keeps that.
                yield f"pragma {name} = {value}", [()]
    if not _query(connection, "select 'a' like 'A'")[0][0]:
        yield "pragma case_sensitive_like = on", [()]


def _detect_types(connection: Any) -> int:
    with contextlib.ExitStack() as stack:
        plain, *samples = (
            stack.enter_context(contextlib.closing(sqlite3.connect(":memory:", detect_types=bit)))
            for bit in (0, sqlite3.PARSE_DECLTYPES, sqlite3.PARSE_COLNAMES)
        )
        first, second = (struct_access.has_option(connection, plain, sample) for sample in samples)
    return first * sqlite3.PARSE_DECLTYPES | second * sqlite3.PARSE_COLNAMES


def _functions(connection: Any) -> set[str]:
    return {row[0].lower() for row in _query(connection, "pragma function_list")}


@functools.cache
def _built_in() -> set[str]:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return _functions(connection)


def _is_closed(connection: Any) -> bool:
    try:
        _ = _Base.in_transaction.__get__(connection)
    except sqlite3.ProgrammingError:
        return True
    return False


def _check_callbacks(connection: Any, calls: list[MethodCall]) -> None:
    given = {str([*args, *kwargs.values()][0]).lower() for _, args, kwargs in calls}
    for name in sorted(_functions(connection) - _built_in() - given):
        raise Refusal(f"It is {_WHAT} with the function {name}, whose making was not seen.", _CURE)


def _stays_behind(connection: Any) -> bool:
    try:
        if not _is_closed(connection):
            with _unobserved(connection):
                _check_callbacks(connection, recorders.sqlite_calls_on(connection))
    except (Refusal, sqlite3.Error):  # It may belong to another thread.
        return True
    return False


@reducer(sqlite3.Connection)
def _reduce_connection(connection: Any, attachments: Attachments) -> Recipe:
    if _is_closed(connection):
        return Recipe(_make_closed, (type(connection),))
    attachments.one_each = True
    calls = recorders.sqlite_calls_on(connection)
    names = ("isolation_level", "row_factory", "text_factory", "autocommit")
    attributes = {k: vars(_Base)[k].__get__(connection) for k in names if k in vars(_Base)}
    with _unobserved(connection):
        _check_callbacks(connection, calls)
        databases = list(_databases(connection))
        in_memory = ["temp", *(s for s, file, _ in databases[1:] if file == ":memory:")]
        statements = [one for schema in in_memory for one in _statements_for(connection, schema)]
        statements += _settings(connection)
    is_in_file = databases[0][2] is None
    if connection.in_transaction and is_in_file and attributes.get("autocommit") is not False:
        cause = f"It is {_WHAT} with changes that are not committed, which a worker cannot see."
        attachments.doubts.append((connection, cause, "Commit before the workers start."))
    state = _State(
        databases,
        _detect_types(connection),
        statements,
        attributes,
        connection.in_transaction and not is_in_file,
    )
    opening = Call(attempt_step, _WHAT, _open, connection, state, calls)
    return Recipe(make_empty, (type(connection),), [opening])


def _make_closed(cls: type) -> object:
    connection = make_empty(cls)
    _Base.__init__(connection, ":memory:")
    _Base.close(connection)
    return connection


def _open(connection: Any, state: _State, calls: list[MethodCall]) -> None:
    (_, name, contents), *attached = state.databases
    options = {"detect_types": state.detect_types, "check_same_thread": False, "uri": True}
    _Base.__init__(connection, name, isolation_level=None, **options)
    if name.startswith("file:"):
        recorders.sqlite_uris[id(connection)] = name
    if contents:
        _fill(connection, contents)
    cursor = sqlite3.Cursor(connection)
    for schema, file, _ in attached:
        cursor.execute(f"attach ? as {_quoted(schema)}", [file])
    _repeat(connection, [call for call in calls if call.name[:4] != "set_"])
    for statement, rows in state.statements:
        for row in rows:
            cursor.execute(statement, row).fetchall()
    for attribute, value in state.attributes.items():
        vars(_Base)[attribute].__set__(connection, value)
    if state.in_transaction and not connection.in_transaction:
        cursor.execute("begin")
    _repeat(connection, [call for call in calls if call.name[:4] == "set_"])


def _repeat(connection: Any, calls: list[MethodCall]) -> None:
    for name, args, kwargs in calls:
        getattr(_Base, name)(connection, *args, **kwargs)


def _fill(connection: Any, contents: bytes | str) -> None:
    """`deserialize` on the connection itself would part it from a shared database in memory."""
    source: Any = sqlite3.connect(":memory:")
    with contextlib.closing(source):
        (source.executescript if type(contents) is str else source.deserialize)(contents)
        source.backup(connection)


def _has_unread_rows(cursor: Any) -> bool:
    """A cursor lets go of its statement when the last row is read, from Python 3.11."""
    held = (type(part).__name__ for part in gc.get_referents(cursor))
    return cursor.description is not None and "Statement" in held


@reducer(sqlite3.Cursor)
def _reduce_cursor(cursor: Any, attachments: Attachments) -> Recipe:
    if _has_unread_rows(cursor):
        cause = "It is a SQLite cursor with rows still to fetch, which a worker does not get."
        attachments.doubts.append(
            (cursor, cause, "Fetch them first, or run the query in the worker.")
        )
    parts = (cursor, cursor.connection, cursor.row_factory, cursor.arraysize)
    return Recipe(make_empty, (type(cursor),), [Call(attempt_step, "a cursor", _attach, *parts)])


def _attach(cursor: Any, connection: Any, row_factory: Any, arraysize: int) -> None:
    sqlite3.Cursor.__init__(cursor, connection)
    cursor.row_factory, cursor.arraysize = row_factory, arraysize


@reducer(sqlite3.Row)
def _reduce_row(row: Any, _attachments: Attachments) -> Recipe:
    parts = (type(row), tuple(sqlite3.Row.keys(row)), tuple(sqlite3.Row.__iter__(row)))
    return Recipe(attempt, ("a SQLite row", _make_row, parts))


def _make_row(cls: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> object:
    return sqlite3.Row.__new__(cls, _cursor_with(names), values)


@functools.cache
def _cursor_with(names: tuple[str, ...]) -> sqlite3.Cursor:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute("select " + ", ".join(f"0 as {_quoted(n)}" for n in names))


REFUSAL_CHECKS[sqlite3.Connection] = _stays_behind
