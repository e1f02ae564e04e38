"""The adapter for sqlite3: a worker opens each connection again, with `open_connection`.

In the parent, `_reduce_connection` reads all that is not in the database's file: pragmas,
attributes, callbacks (which `recorders` has noted), temporary tables and any database in memory.
Neither side waits for a lock on a database that no worker is expected to use.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import os
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from time import monotonic, process_time, sleep
from types import CodeType, FunctionType
from typing import Any

from .._compat import struct_access, thread_pause
from .._compat.records import NamedTuple
from .._inspect import graph, threads
from .._pickling import placeholder, recipes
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
from .recorders import SQL_FUNCTION, MethodCall, sqlite_calls_on, sqlite_uris

_WHAT = "a SQLite connection"
_REMEDY = "Open it in the worker, in a function given to spawnsafe.register_setup."
# The pragmas that belong to a connection, and not to its file.
_PRAGMAS = (
    *("foreign_keys", "recursive_triggers", "mmap_size", "reverse_unordered_selects"),
    *("ignore_check_constraints", "trusted_schema", "automatic_index", "legacy_alter_table"),
    *("read_uncommitted", "query_only"),
)
# To read or set one of these, SQLite must have read the file's schema. They change no results.
_PRAGMAS_WITH_SCHEMA = ("cache_size", "synchronous", "journal_mode")
_MOST_PARTS = 1000  # Of a connection's callbacks, in the search for their code.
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
    timeout_ms: int
    waits_to_open: bool  # Whether opening it may wait for another connection's lock.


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
def _unobserved(connection: Any) -> Iterator[int]:
    """Surround our own queries, and yield the connection's timeout in milliseconds.

    The program's observer callbacks and text factory are switched off meanwhile. So is the timeout,
    unless another thread's query may be relying on it.
    """
    sqlite3.Cursor(connection)  # This raises if the connection belongs to another thread.
    observers = [call for call in sqlite_calls_on(connection) if _is_observer(call)]
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, connection, "text_factory", connection.text_factory)
        stack.callback(_repeat, connection, observers)
        connection.text_factory = str
        for name, args, kwargs in observers:
            interval = [kwargs["n"]] if "n" in kwargs else []  # `set_progress_handler` needs it.
            getattr(_Base, name)(connection, _allow_all, *args[1:], *interval)
        ((timeout_ms,),) = _query(connection, "pragma busy_timeout")
        if not _is_open_to_other_threads(connection):
            stack.callback(_query, connection, f"pragma busy_timeout = {timeout_ms}")
            _query(connection, "pragma busy_timeout = 0")
        yield timeout_ms


def _allow_all(*_event: object) -> int:
    """An observer that does nothing. Python 3.10 does not take None for an authorizer."""
    return sqlite3.SQLITE_OK


def _has_option(connection: Any, name: str, value: int) -> bool:
    """Read an argument of `connect` that has no attribute, by comparing memory with samples'."""
    with contextlib.ExitStack() as stack:

        def make(option: Any) -> object:
            sample = sqlite3.connect(":memory:", **{name: option})
            return stack.enter_context(contextlib.closing(sample))

        return struct_access.has_option(connection, make, 0, value)


def _is_open_to_other_threads(connection: Any) -> bool:
    return threads.others_may_change_state() and not _has_option(connection, "check_same_thread", 1)


def _wait_for_other_threads(connection: Any, attachments: Attachments) -> None:
    """Return once no other thread is in the way of our queries, or refuse the connection.

    sqlite3 holds the GIL as it waits for a connection's mutex. If another thread's query has that
    mutex and calls back into Python, the process hangs for good.
    """
    if not attachments.is_reached(connection):
        raise Refusal(
            f"It is {_WHAT} that other threads may be using, and no code that the worker was"
            " expected to run names it.",
            "Call spawnsafe.keep() with the name of the global that holds it.",
        )
    callbacks = [(call.args, call.kwargs) for call in sqlite_calls_on(connection)]
    if not callbacks and connection.text_factory is str:
        return
    codes, pause = _code_in(callbacks), thread_pause.current.value
    cursors = _cursors_of(connection)

    def is_in_callback() -> bool:
        stacks = map(threads.stack_from, sys._current_frames().values())
        return any(frame.f_code in codes for stack in stacks for frame in stack)

    def is_free() -> bool:
        return not any(map(_has_statement, cursors)) and not is_in_callback()

    while not is_free():
        began, used = monotonic(), process_time()
        if pause is None or not pause.let_run_until(is_free):
            sleep(0.05)  # In an idle process, a cursor's statement is merely unfinished.
            if is_in_callback() or process_time() - used > (monotonic() - began) / 4:
                cause = f"It is {_WHAT} on which another thread is running a long query."
                raise Refusal(cause, _REMEDY)
            return
        cursors = _cursors_of(connection)


def _code_in(callbacks: object) -> set[CodeType]:
    """Return the code of some callbacks, and of the methods of an aggregate's class."""
    parts = graph.breadth_first(callbacks, lambda part: type(part) is FunctionType, _MOST_PARTS)
    return {part.__code__ for _, part in parts if type(part) is FunctionType}


def _cursors_of(connection: Any) -> list[Any]:
    holders = gc.get_referrers(connection)
    return [holder for holder in holders if issubclass(type(holder), sqlite3.Cursor)]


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
    if _is_open_to_other_threads(connection):
        return None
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
    listing = (
        f"select type, name, sql from {prefix}.sqlite_master"
        " where name not like 'sqlite_%' or name = 'sqlite_sequence'"
        " order by type != 'table', name = 'sqlite_sequence', rowid"
    )
    for kind, name, sql in _query(connection, listing):
        table = f"{prefix}.{_quoted(name)}"
        if name == "sqlite_sequence":  # SQLite makes it, for the counters of AUTOINCREMENT.
            if not _query(connection, f"select 1 from {table}"):  # Those tables may be gone.
                continue
            yield _Statement(f"delete from {table}")
        else:  # The schema's name goes after "CREATE TABLE ".
            head, word, rest = sql.partition(f"{kind.upper()} ")
            yield _Statement(f"{head}{word}{prefix}.{rest}")
        if kind == "table":
            info = _query(connection, f"pragma {prefix}.table_info({_quoted(name)})")
            is_without_rowid = "ROWID" in sql.rpartition(")")[2].upper()
            columns = [] if is_without_rowid else ["_rowid_"]
            columns += (_quoted(column[1]) for column in info)
            # `+` hides a column's type from converters.
            rows = _query(connection, f"select +{', +'.join(columns)} from {table}")
            marks = ", ".join("?" * len(columns))
            yield _Statement(f"insert into {table} ({', '.join(columns)}) values ({marks})", rows)


def _pragmas(connection: Any) -> Iterator[str]:
    """Yield the statements that give a new connection the same pragmas."""
    for name in (*_PRAGMAS_WITH_SCHEMA, *_PRAGMAS):
        try:
            rows = _query(connection, f"pragma {name}")
        except sqlite3.OperationalError:  # The file is locked, and its schema has never been read.
            if name in _PRAGMAS:
                raise
        else:  # "wal" is stored in the file, and "delete" is what any other file starts with.
            yield from (f"pragma {name} = {v}" for (v,) in rows if v not in ("wal", "delete"))
    if not _query(connection, "select 'a' like 'A'")[0][0]:  # This pragma cannot be read.
        yield "pragma case_sensitive_like = on"


@functools.cache
def _default_pragmas() -> set[str]:
    """Those of a database in memory, less its journal mode, which a file does not have."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return {pragma for pragma in _pragmas(connection) if "journal_mode" not in pragma}


def _functions(connection: Any) -> set[str]:
    return {row[0].lower() for row in _query(connection, "pragma function_list")}


@functools.cache
def _built_in_functions() -> set[str]:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return _functions(connection)


def _is_closed(connection: Any) -> bool:
    try:
        # These only check. `in_transaction` and `total_changes` may wait for SQLite's mutex.
        if sys.version_info >= (3, 11):
            _Base.__enter__(connection)
        else:  # There `__enter__` checks nothing, and this also checks the thread.
            _Base.cursor(connection)
    except sqlite3.ProgrammingError as error:
        return sys.version_info >= (3, 11) or "closed" in str(error)
    return False


def _check_callbacks(connection: Any, calls: list[MethodCall]) -> None:
    """Refuse a connection with a SQL function that is neither built in nor among the `calls`."""
    given = {str([*args, *kwargs.values()][0]).lower() for _, args, kwargs in calls}
    for name in sorted(_functions(connection) - _built_in_functions() - given - {SQL_FUNCTION}):
        cause = f"It is {_WHAT} with the function {name}, whose making was not seen."
        raise Refusal(cause, _REMEDY)


def _stays_behind(connection: Any) -> bool:
    try:
        if not _is_closed(connection) and not _is_open_to_other_threads(connection):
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
        attempt_step, _WHAT, _open_in_load, connection, *describe(connection, attachments)
    )
    return Recipe(make_empty, (type(connection),), [opening])


def describe(
    connection: Any, attachments: Attachments, *, may_be_deleted: bool = False
) -> tuple[_ConnectionState, list[MethodCall]]:
    """Return the arguments for `open_connection`."""
    if _is_open_to_other_threads(connection):
        _wait_for_other_threads(connection, attachments)
    calls = sqlite_calls_on(connection)
    names = ("isolation_level", "row_factory", "text_factory", "autocommit")
    attributes = {k: vars(_Base)[k].__get__(connection) for k in names if k in vars(_Base)}
    with _unobserved(connection) as timeout_ms:
        _check_callbacks(connection, calls)
        listed = _query(connection, "pragma database_list")  # It has "temp" once that is in use.
        files = [file for _, _, file in listed if file]
        for file in () if may_be_deleted else itertools.filterfalse(os.path.exists, files):
            raise Refusal(f"It is {_WHAT} to {file}, which has been deleted.", _REMEDY)
        databases = list(_databases(connection))
        in_memory = [schema for _, schema, file in listed[1:] if not file]
        statements = [each for schema in in_memory for each in _statements_for(connection, schema)]
        statements += (_Statement(p) for p in _pragmas(connection) if p not in _default_pragmas())
    is_in_file = databases[0].contents is None
    if connection.in_transaction and is_in_file and attributes.get("autocommit") is not False:
        cause = f"It is {_WHAT} with changes that are not committed, which a worker cannot see."
        attachments.inexact_copies.append(
            InexactCopy(connection, cause, "Commit before the workers start.")
        )
    begins = connection.in_transaction and not is_in_file
    bits = (sqlite3.PARSE_DECLTYPES, sqlite3.PARSE_COLNAMES)
    detect_types = sum(bit for bit in bits if _has_option(connection, "detect_types", bit))
    may_meet_lock = bool(files and (statements or databases[1:]))
    waits = not may_meet_lock or attachments.is_reached(connection)
    state = (databases, detect_types, statements, attributes, begins, files, timeout_ms, waits)
    return _ConnectionState(*state), calls


def _make_closed(cls: type) -> object:
    connection = make_empty(cls)
    _Base.__init__(connection, ":memory:")
    _Base.close(connection)
    return connection


def _open_in_load(connection: Any, state: _ConnectionState, calls: list[MethodCall]) -> None:
    """Open a connection as a snapshot loads. If it may not wait, a lock leaves a placeholder."""
    try:
        open_connection(connection, state, calls, waits=state.waits_to_open)
    except sqlite3.OperationalError as error:
        if state.waits_to_open:
            raise
        _Base.close(connection)
        substitute = placeholder.Placeholder(placeholder.load_failure(_WHAT, error))
        placeholder.to_replace.append((connection, substitute))


def open_connection(
    connection: Any, state: _ConnectionState, calls: list[MethodCall], *, waits: bool = True
) -> None:
    main, *attached = state.databases
    options = {"detect_types": state.detect_types, "check_same_thread": False, "uri": True}
    options["timeout"] = state.timeout_ms // 1000 if waits else 0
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
    cursor.execute(f"pragma busy_timeout = {state.timeout_ms}").fetchall()
    for attribute, value in state.attributes.items():
        vars(_Base)[attribute].__set__(connection, value)
    if state.in_transaction and not connection.in_transaction:
        cursor.execute("begin")
    _repeat(connection, [call for call in calls if _is_observer(call)])


def _repeat(connection: Any, calls: list[MethodCall]) -> None:
    for name, args, kwargs in calls:
        getattr(_Base, name)(connection, *args, **kwargs)


@contextlib.contextmanager
def read_only(connection: Any, *, is_new: bool = False) -> Iterator[None]:
    """Make writes fail during a block, unless they are to a database in memory that `is_new`."""
    with _unobserved(connection):
        is_scratch = is_new and not _query(connection, "pragma database_list")[0][2]
        ((before,),) = _query(connection, "pragma query_only")
        _query(connection, f"pragma query_only = {before if is_scratch else 1}")

    def authorize(action: int, name: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_PRAGMA and str(name).lower() == "query_only":
            return sqlite3.SQLITE_IGNORE
        is_way_out = is_scratch and action == sqlite3.SQLITE_ATTACH
        return sqlite3.SQLITE_DENY if is_way_out else sqlite3.SQLITE_OK

    _Base.set_authorizer(connection, authorize)
    try:
        yield
    finally:
        with contextlib.suppress(sqlite3.ProgrammingError):  # It has been closed.
            _Base.set_authorizer(connection, None if sys.version_info >= (3, 11) else _allow_all)
            with _unobserved(connection):  # This brings back the program's own authorizer.
                _query(connection, f"pragma query_only = {before}")


@contextlib.contextmanager
def all_read_only() -> Iterator[None]:
    """Make every open connection of this worker's `read_only`."""
    with contextlib.ExitStack() as stack:
        for obj in gc.get_objects():
            if issubclass(type(obj), _Base):
                with contextlib.suppress(sqlite3.ProgrammingError):  # It is not open.
                    stack.enter_context(read_only(obj))
        yield


def _load_contents(connection: Any, contents: bytes | str) -> None:
    """Load by way of a backup: `deserialize` would detach a shared in-memory database."""
    source: Any = sqlite3.connect(":memory:")
    with contextlib.closing(source):
        (source.executescript if type(contents) is str else source.deserialize)(contents)
        source.backup(connection)


def _has_statement(cursor: Any) -> bool:
    """A cursor lets go of its statement when the last row is read, from Python 3.11."""
    return "Statement" in (type(part).__name__ for part in gc.get_referents(cursor))


@reducer(sqlite3.Cursor)
def _reduce_cursor(cursor: Any, attachments: Attachments) -> Recipe:
    if cursor.description is not None and _has_statement(cursor):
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
