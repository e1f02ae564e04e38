"""Mapped classes with inheritance, an insert hook and a compiled type are used by a worker."""
# needs: sqlalchemy

from concurrent.futures import ProcessPoolExecutor
from typing import ClassVar

from sqlalchemy import String, create_engine, event, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


@compiles(String, "sqlite")
def case_insensitive(type_, compiler, **kw):
    return "TEXT COLLATE NOCASE"


class Base(DeclarativeBase):
    pass


class Vehicle(Base):
    __tablename__ = "vehicle"
    __mapper_args__: ClassVar = {"polymorphic_on": "kind", "polymorphic_identity": "vehicle"}
    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    plate: Mapped[str]


class Truck(Vehicle):
    __mapper_args__: ClassVar = {"polymorphic_identity": "truck"}


@event.listens_for(Vehicle, "before_insert", propagate=True)
def tidy_plate(mapper, connection, target):
    target.plate = target.plate.replace(" ", "-")


def find(plate):
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.add_all([Vehicle(plate="AB 12"), Truck(plate="TR 99")])
        session.commit()
        found = session.scalars(select(Vehicle).where(Vehicle.plate == plate)).one()
        return type(found).__name__, found.plate


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(find, ["tr-99", "ab-12"])))
