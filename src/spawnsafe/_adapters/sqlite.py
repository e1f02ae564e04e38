"""The adapter for sqlite3: a worker opens each connection again, with `open_connection`.

In the parent, `_reduce_connection` reads all that is not in the database's file: pragmas,
attributes, callbacks (which `recorders` has noted), temporary tables and any database in memory.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import os
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from .._compat import struct_access
from .._compat.records import NamedTuple
from .._pickling import recipes
from .._pickling.instances import make_empty
from .._pickling.recipes import (
    Attachments,
    Call,
    InexactCopy,
    Recipe,
    Refusal,
    attempt,
    attempt_step,
    reducer,
)
from .recorders import MethodCall, sqlite_calls_on, sqlite_uris

_WHAT = "a SQLite connection"
_REMEDY = "Open it in the worker, in a function given to spawnsafe.register_setup."
# The pragmas that belong to a connection, and not to its file.
_PRAGMAS = (
    *("foreign_keys", "busy_timeout", "cache_size", "synchronous", "recursive_triggers"),
    *("mmap_size", "journal_mode", "reverse_unordered_selects", "ignore_check_constraints"),
    *("trusted_schema", "automatic_index", "legacy_alter_table", "read_uncommitted", "query_only"),
)
_Base: Any = sqlite3.Connection  # Its methods are called directly, to bypass a subclass's.


class _Database(NamedTuple):
    schema: str
    location: str  # A path, a URI or ":memory:".
    contents: bytes | str | None = None  # Given only for a main database in memory.


class _Statement(NamedTuple):
    sql: str
    rows: Sequence[Any] = ((),)  # It is run once for each row of parameters.


class _ConnectionState(NamedTuple):
    databases: list[_Database]  # The main database comes first.
    detect_types: int
    statements: list[_Statement]
    attributes: dict[str, Any]
    in_transaction: bool
    files: list[str]


def _query(connection: Any, statement: str) -> list[Any]:
    """Run a statement, bypassing a subclass's methods and the connection's row factory."""
    cursor = sqlite3.Cursor(connection)
    cursor.row_factory = None
    return cursor.execute(statement).fetchall()


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _is_observer(call: MethodCall) -> bool:
    """Whether a call set an authorizer, a progress handler or a trace callback."""
    return call.name.startswith("set_")


@contextlib.contextmanager
def _unobserved(connection: Any) -> Iterator[None]:
    """Switch off the program's observer callbacks and text factory while our own queries run."""
    observers = [call for call in sqlite_calls_on(connection) if _is_observer(call)]
    factory, connection.text_factory = connection.text_factory, str
    try:
        for name, args, kwargs in observers:
            interval = [kwargs["n"]] if "n" in kwargs else []  # `set_progress_handler` needs it.
            getattr(_Base, name)(connection, None, *args[1:], *interval)
        yield
    finally:
        connection.text_factory = factory
        _repeat(connection, observers)


def _contents(connection: Any) -> bytes | str:
    """Return the main database's pages. Python 3.10 has no `serialize`, so there return SQL."""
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


def _databases(connection: Any) -> Iterator[_Database]:
    for _, schema, file in _query(connection, "pragma database_list"):
        uri = sqlite_uris.get(id(connection), "") if schema == "main" else ""
        if schema == "main" and not file:
            yield _Database(schema, uri if "memory" in uri else ":memory:", _contents(connection))
        elif not file and schema != "temp":
            yield _Database(schema, ":memory:")
        elif file:
            yield _Database(schema, _uri_of(file, uri.partition("?")[2]))


def _uri_of(file: str, options: str) -> str:
    import pathlib

    return f"{pathlib.Path(file).as_uri()}?{options}" if options else file


def _statements_for(connection: Any, schema: str) -> Iterator[_Statement]:
    """Yield the SQL that rebuilds the "temp" schema, or an attached database in memory."""
    prefix = _quoted(schema)
    listing = f"select type, name, sql from {prefix}.sqlite_master where name not like 'sqlite_%'"
    for kind, name, sql in sorted(_query(connection, listing), key=lambda row: row[0] != "table"):
        # The schema's name goes after "CREATE TABLE ".
        head, word, rest = sql.partition(f"{kind.upper()} ")
        yield _Statement(f"{head}{word}{prefix}.{rest}")
        table = f"{prefix}.{_quoted(name)}"
        if kind == "table":  # `+` hides a column's type from converters.
            columns = _query(connection, f"pragma {prefix}.table_info({_quoted(name)})")
            values = ", ".join(f"+{_quoted(column[1])}" for column in columns)
            rows = _query(connection, f"select {values} from {table}")
            yield _Statement(f"insert into {table} values ({', '.join('?' * len(columns))})", rows)


def _pragma_statements(connection: Any) -> Iterator[_Statement]:
    for name in _PRAGMAS:
        for (value,) in _query(connection, f"pragma {name}"):
            if value != "wal":  # This journal mode is stored in the file.
                yield _Statement(f"pragma {name} = {value}")
    if not _query(connection, "select 'a' like 'A'")[0][0]:  # This pragma cannot be read.
        yield _Statement("pragma case_sensitive_like = on")


def _detect_types(connection: Any) -> int:
    """Read `detect_types`, which has no attribute, by comparing memory with sample connections."""
    with contextlib.ExitStack() as stack:
        plain, *samples = (
            stack.enter_context(contextlib.closing(sqlite3.connect(":memory:", detect_types=bit)))
            for bit in (0, sqlite3.PARSE_DECLTYPES, sqlite3.PARSE_COLNAMES)
        )
        by_type, by_name = (struct_access.has_option(connection, plain, s) for s in samples)
    return by_type * sqlite3.PARSE_DECLTYPES | by_name * sqlite3.PARSE_COLNAMES


def _functions(connection: Any) -> set[str]:
    return {row[0].lower() for row in _query(connection, "pragma function_list")}


@functools.cache
def _built_in_functions() -> set[str]:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return _functions(connection)


def _is_closed(connection: Any) -> bool:
    try:
        _ = _Base.in_transaction.__get__(connection)
    except sqlite3.ProgrammingError:
        return True
    return False


def _check_callbacks(connection: Any, calls: list[MethodCall]) -> None:
    """Refuse a connection with a SQL function that is neither built in nor among the `calls`."""
    given = {str([*args, *kwargs.values()][0]).lower() for _, args, kwargs in calls}
    for name in sorted(_functions(connection) - _built_in_functions() - given):
        cause = f"It is {_WHAT} with the function {name}, whose making was not seen."
        raise Refusal(cause, _REMEDY)


def _stays_behind(connection: Any) -> bool:
    try:
        if not _is_closed(connection):
            with _unobserved(connection):
                _check_callbacks(connection, sqlite_calls_on(connection))
    except (Refusal, sqlite3.Error):  # It may belong to another thread.
        return True
    return False


@reducer(sqlite3.Connection)
def _reduce_connection(connection: Any, attachments: Attachments) -> Recipe:
    if _is_closed(connection):
        return Recipe(_make_closed, (type(connection),))
    attachments.loads_per_worker = True
    opening = Call(
        attempt_step, _WHAT, open_connection, connection, *describe(connection, attachments)
    )
    return Recipe(make_empty, (type(connection),), [opening])


def describe(
    connection: Any, attachments: Attachments, *, may_be_deleted: bool = False
) -> tuple[_ConnectionState, list[MethodCall]]:
    """Return the arguments for `open_connection`."""
    calls = sqlite_calls_on(connection)
    names = ("isolation_level", "row_factory", "text_factory", "autocommit")
    attributes = {k: vars(_Base)[k].__get__(connection) for k in names if k in vars(_Base)}
    with _unobserved(connection):
        _check_callbacks(connection, calls)
        files = [row[2] for row in _query(connection, "pragma database_list") if row[2]]
        for file in () if may_be_deleted else itertools.filterfalse(os.path.exists, files):
            raise Refusal(f"It is {_WHAT} to {file}, which has been deleted.", _REMEDY)
        databases = list(_databases(connection))
        in_memory = ["temp", *(db.schema for db in databases[1:] if db.location == ":memory:")]
        statements = [each for schema in in_memory for each in _statements_for(connection, schema)]
        statements += _pragma_statements(connection)
    is_in_file = databases[0].contents is None
    if connection.in_transaction and is_in_file and attributes.get("autocommit") is not False:
        cause = f"It is {_WHAT} with changes that are not committed, which a worker cannot see."
        attachments.inexact_copies.append(
            InexactCopy(connection, cause, "Commit before the workers start.")
        )
    begins = connection.in_transaction and not is_in_file
    detect_types = _detect_types(connection)
    return _ConnectionState(databases, detect_types, statements, attributes, begins, files), calls


def _make_closed(cls: type) -> object:
    connection = make_empty(cls)
    _Base.__init__(connection, ":memory:")
    _Base.close(connection)
    return connection


def open_connection(connection: Any, state: _ConnectionState, calls: list[MethodCall]) -> None:
    main, *attached = state.databases
    options = {"detect_types": state.detect_types, "check_same_thread": False, "uri": True}
    _Base.__init__(connection, main.location, isolation_level=None, **options)
    if main.location.startswith("file:"):
        sqlite_uris[id(connection)] = main.location
    if main.contents:
        _load_contents(connection, main.contents)
    cursor = sqlite3.Cursor(connection)
    for database in attached:
        cursor.execute(f"attach ? as {_quoted(database.schema)}", [database.location])
    # The statements may need functions and collations. Observers must not see our SQL.
    _repeat(connection, [call for call in calls if not _is_observer(call)])
    for statement, rows in state.statements:
        for row in rows:
            cursor.execute(statement, row).fetchall()
    for attribute, value in state.attributes.items():
        vars(_Base)[attribute].__set__(connection, value)
    if state.in_transaction and not connection.in_transaction:
        cursor.execute("begin")
    _repeat(connection, [call for call in calls if _is_observer(call)])


def _repeat(connection: Any, calls: list[MethodCall]) -> None:
    for name, args, kwargs in calls:
        getattr(_Base, name)(connection, *args, **kwargs)


def _load_contents(connection: Any, contents: bytes | str) -> None:
    """Load by way of a backup: `deserialize` would detach a shared in-memory database."""
    source: Any = sqlite3.connect(":memory:")
    with contextlib.closing(source):
        (source.executescript if type(contents) is str else source.deserialize)(contents)
        source.backup(connection)


def _has_unread_rows(cursor: Any) -> bool:
    """A cursor lets go of its statement when the last row is read, from Python 3.11."""
    held_types = (type(part).__name__ for part in gc.get_referents(cursor))
    return cursor.description is not None and "Statement" in held_types


@reducer(sqlite3.Cursor)
def _reduce_cursor(cursor: Any, attachments: Attachments) -> Recipe:
    if _has_unread_rows(cursor):
        cause = "It is a SQLite cursor with rows still to fetch, which a worker does not get."
        remedy = "Fetch them first, or run the query in the worker."
        attachments.inexact_copies.append(InexactCopy(cursor, cause, remedy))
    arguments = (cursor, cursor.connection, cursor.row_factory, cursor.arraysize)
    filling = Call(attempt_step, "a cursor", _fill_cursor, *arguments)
    return Recipe(make_empty, (type(cursor),), [filling])


def _fill_cursor(cursor: Any, connection: Any, row_factory: Any, arraysize: int) -> None:
    sqlite3.Cursor.__init__(cursor, connection)
    cursor.row_factory, cursor.arraysize = row_factory, arraysize


@reducer(sqlite3.Row)
def _reduce_row(row: Any, _attachments: Attachments) -> Recipe:
    arguments = (type(row), tuple(sqlite3.Row.keys(row)), tuple(sqlite3.Row.__iter__(row)))
    return Recipe(attempt, ("a SQLite row", _make_row, arguments))


def _make_row(cls: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> object:
    return sqlite3.Row.__new__(cls, _cursor_with(names), values)


@functools.cache
def _cursor_with(names: tuple[str, ...]) -> sqlite3.Cursor:
    """Return a cursor with these columns, since a `Row` takes its keys from a cursor."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute("select " + ", ".join(f"0 as {_quoted(n)}" for n in names))


recipes.REFUSAL_CHECKS[sqlite3.Connection] = _stays_behind
