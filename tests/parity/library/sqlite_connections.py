"""Connections have their rows, settings and callbacks, whether they lead to a file or to memory."""

import multiprocessing
import sqlite3


class Longest:
    best = ""

    def step(self, text):
        self.best = max(self.best, text, key=len)

    def finalize(self):
        return self.best


def work():
    print(memory.execute("select twice(n), point from items").fetchone()["point"])
    print([tuple(row) for row in memory.execute("select twice(n) from items")])
    print(tuple(memory.execute("select longest(word) from scratch").fetchone()))
    print([row[0] for row in memory.execute("select word from scratch order by 1 collate back")])
    print(memory.execute("select x from other.extra").fetchone()[0], memory.in_transaction)
    print(memory.execute("pragma foreign_keys").fetchone()[0], dict(row))
    print(sqlite3.connect(SHARED, uri=True).execute("select * from names").fetchall())
    print(cursor.execute("select * from saved").fetchall(), on_disk.isolation_level)
    for connection in (read_only, closed):
        try:
            connection.execute("delete from saved")
        except sqlite3.Error as error:
            print(error)


if __name__ == "__main__":
    sqlite3.register_converter("point", lambda raw: complex(raw.decode()))
    memory = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_DECLTYPES)
    memory.row_factory = sqlite3.Row
    memory.create_function("twice", 1, lambda n: 2 * n)
    memory.create_aggregate("longest", 1, Longest)
    memory.create_collation("back", lambda a, b: (a < b) - (a > b))
    memory.executescript("""
        pragma foreign_keys = on;
        create table items (n, point point); insert into items values (4, '1+2j');
        create temp table scratch (word); insert into scratch values ('a'), ('ccc'), ('bb');
        attach ':memory:' as other; create table other.extra (x); insert into extra values (7);
    """)
    row = memory.execute("select n, 'x' as name from items").fetchone()
    SHARED = "file:names?mode=memory&cache=shared"
    shared = sqlite3.connect(SHARED, uri=True)
    shared.executescript("create table names (name); insert into names values ('ada')")
    on_disk = sqlite3.connect("saved.db", isolation_level=None)
    cursor = on_disk.cursor()
    cursor.executescript("create table saved (x); insert into saved values (1)")
    read_only = sqlite3.connect("file:saved.db?mode=ro", uri=True)
    closed = sqlite3.connect(":memory:")
    closed.close()
    process = multiprocessing.Process(target=work)
    process.start()
    process.join()
