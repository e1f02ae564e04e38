"""DuckDB files, a SQLAlchemy engine and a ZeroMQ context reach a worker with their settings."""

# needs: duckdb, sqlalchemy, zmq
import multiprocessing

import duckdb
import sqlalchemy as sa
import zmq


class Service:
    def __init__(self):
        with duckdb.connect("read.duckdb") as writer:
            writer.execute("create table t as select * from range(3)")
        self.reading = duckdb.connect("read.duckdb", read_only=True, config={"threads": 1})
        self.reading.execute("set default_order = 'desc'").fetchall()
        self.writing = duckdb.connect("write.duckdb", config={"threads": 1})
        self.writing.execute("create table t as select * from range(5)").fetchall()
        self.engine = sa.create_engine("sqlite:///books.db")
        with self.engine.begin() as connection:
            connection.execute(sa.text("create table book as select 10 as pages"))
            connection.execute(sa.text("create temp table note as select 20 as pages"))
        self.context = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, 77)
        self.context.linger = 5

    def work(self):
        print(self.reading.execute("select * from t order by 1").fetchall())
        print(self.writing.sql("select count(*) from t").fetchall())
        print(isinstance(self.writing, duckdb.DuckDBPyConnection))
        with self.engine.connect() as connection:
            print(connection.execute(sa.text("select * from book, note")).all())
        with self.context.socket(zmq.PAIR) as one, self.context.socket(zmq.PAIR) as other:
            one.bind("inproc://pair")
            other.connect("inproc://pair")
            one.send(b"tick")
            print(other.recv(), one.linger, self.context.get(zmq.MAX_SOCKETS))


if __name__ == "__main__":
    worker = multiprocessing.Process(target=Service().work)
    worker.start()
    worker.join()
    print("exit code", worker.exitcode)
