"""Iterators in cycles, unflushed text, and a temporary table's rowids go on where they were."""

import io
import itertools
import multiprocessing
import sqlite3
import types


def players_taking_turns(make_iterator):
    game = types.SimpleNamespace()
    players = [types.SimpleNamespace(game=game, number=n) for n in range(5)]
    game.turn = make_iterator(players)
    next(game.turn), next(game.turn)
    return players


def show(games, contents, text, database):
    print([[next(players[0].game.turn).number for _ in range(3)] for players in games])
    text.write("def")
    text.flush()
    print(contents.getvalue())
    print(database.execute("select rowid, name from plain").fetchall())
    print(database.execute("select * from keyed").fetchall())
    print(database.execute("insert into counted (name) values ('c')").lastrowid)


if __name__ == "__main__":
    games = [players_taking_turns(make) for make in (iter, reversed, itertools.cycle)]
    contents = io.BytesIO()
    text = io.TextIOWrapper(contents, "utf-8")
    text.write("abc")
    database = sqlite3.connect(":memory:")
    database.executescript("""
        create temp table plain (name);
        insert into plain values ('a'), ('b'), ('c');
        delete from plain where name = 'a';
        create temp table counted (id integer primary key autoincrement, name);
        insert into counted (name) values ('a'), ('b');
        delete from counted where id = 2;
        create temp table keyed (name primary key) without rowid;
        insert into keyed values ('k');
    """)
    worker = multiprocessing.Process(target=show, args=(games, contents, text, database))
    worker.start()
    worker.join()
