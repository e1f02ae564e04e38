import sqlite3
from multiprocessing import Manager, Pool
with Manager():
    def connect():
        global database
        database = sqlite3.connect(":memory:")
    def query():
        return database.execute("select 1").fetchone()
    class Job:
        def run(self):
            global table
            if "table" not in globals():
                table = "worker's"
            return table
    with Pool(1, connect) as pool:
        database, table = sqlite3.connect(":memory:"), "parent's"
        print(pool.apply(Job().run), pool.apply(query))
        database.close()
