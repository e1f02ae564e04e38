"""SQLAlchemy, Django and peewee, whose models are tied into registries that cannot be copied.

Refusing them makes a worker run the module that defines them, as stock spawn does.
"""

from __future__ import annotations

from .._cpython import layout
from .._ownership import is_user_class, module_name_of
from .._pickling import names
from .._pickling.recipes import CLASS_REDUCERS, Refusal, refuser

_MAPPERS = ("sqlalchemy.orm", "sqlmodel", "django.db.models.base", "peewee")
_REMEDY = "Define it at the top level of a module, outside the main guard."


def _refuse_model(cls: type) -> None:
    makers = layout.class_field(type(cls), "__mro__")
    if any(
        module_name_of(maker).startswith(_MAPPERS) for maker in makers if not is_user_class(maker)
    ):
        raise Refusal(
            f"It is the database model {cls.__name__}, which only its class statement can make.",
            _REMEDY,
        )


@refuser("sqlalchemy.engine.base.Engine", "sqlalchemy.engine.base.Connection", "peewee.Database")
@refuser("sqlalchemy.orm.session.Session", "sqlalchemy.orm.session.sessionmaker")
@refuser("sqlalchemy.orm.scoping.scoped_session", "sqlalchemy.orm.decl_api.registry")
def _refuse_database(obj: object) -> Refusal:
    return Refusal(f"It is {names.describe(type(obj))}, which owns live connections.", _REMEDY)


CLASS_REDUCERS.append(_refuse_model)
