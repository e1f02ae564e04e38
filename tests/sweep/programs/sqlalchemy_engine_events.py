"""An engine with a connect listener is reused after disposing of its pool."""
# needs: sqlalchemy

import multiprocessing

import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

Session = sessionmaker()
users = sa.Table("users", sa.MetaData(), sa.Column("name", sa.String))


def add_functions(connection, record):
    connection.create_function("backwards", 1, lambda text: text[::-1])


def names():
    with Session() as session:
        return session.scalars(sa.select(sa.func.backwards(users.c.name))).all()


def main():
    engine = sa.create_engine("sqlite:///app.db")
    sa.event.listen(engine, "connect", add_functions)
    Session.configure(bind=engine)
    users.create(engine)
    with Session.begin() as session:
        session.execute(users.insert(), [{"name": "grace"}, {"name": "alan"}])
    engine.dispose()
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(names))


if __name__ == "__main__":
    main()
