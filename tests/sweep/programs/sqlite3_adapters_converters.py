"""Adapters and converters store fractions in an SQLite column."""

import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from fractions import Fraction

sqlite3.register_adapter(Fraction, lambda value: f"{value.numerator}:{value.denominator}")
sqlite3.register_converter("ratio", lambda raw: Fraction(*map(int, raw.split(b":"))))


def round_trip(shares):
    with closing(sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_DECLTYPES)) as db:
        db.execute("create table heirs (name text, share ratio)")
        db.executemany("insert into heirs values (?, ?)", shares.items())
        return db.execute("select name, share from heirs order by name").fetchall()


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        rows = executor.submit(round_trip, {"Ida": Fraction(2, 3), "Bo": Fraction(1, 3)}).result()
    print(rows)
    print(sum(share for _, share in rows))
