"""SQLAlchemy's models and engine are defined at the top level, and used by the workers."""
# needs: sqlalchemy

from multiprocessing import Pool

from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

engine = create_engine("sqlite:///shop.db")
Session = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


def name_of(number):
    with Session() as session:
        return session.scalars(select(Item).where(Item.id == number)).one().name


if __name__ == "__main__":
    Base.metadata.create_all(engine)
    with Session.begin() as session:
        session.add_all([Item(id=1, name="rope"), Item(id=2, name="nail")])
    with Pool(2) as pool:
        print(pool.map(name_of, [2, 1]))
