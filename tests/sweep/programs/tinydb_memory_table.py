"""An in-memory database with a renamed default table is searched."""
# needs: tinydb

import multiprocessing

from tinydb import Query, TinyDB
from tinydb.storages import MemoryStorage

db = None


def in_stock(minimum):
    return db.tables(), db.search(Query().count >= minimum)


def main():
    global db
    TinyDB.default_table_name = "fruit"
    db = TinyDB(storage=MemoryStorage)
    db.insert_multiple([{"name": "fig", "count": 7}, {"name": "plum", "count": 2}])
    print(in_stock(1))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(in_stock, [5]))


if __name__ == "__main__":
    main()
