"""A generic model with a custom core schema and rebuilt configuration parses colors."""
# needs: pydantic, pydantic_core

from concurrent.futures import ProcessPoolExecutor
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import core_schema

T = TypeVar("T")


class Color:
    def __init__(self, text):
        self.channels = tuple(bytes.fromhex(text.removeprefix("#")))

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.no_info_after_validator_function(
            cls,
            core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda c: c.channels),
        )


class Page(BaseModel, Generic[T]):
    items: list[T]


Palette = Page[Color]
Palette.model_config["extra"] = "forbid"
Palette.model_rebuild(force=True)


def load(text):
    try:
        return Palette.model_validate_json(text).model_dump_json()
    except ValidationError as error:
        return [problem["type"] for problem in error.errors()]


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        for result in executor.map(load, ['{"items": ["#ff8000"]}', '{"items": [], "next": 2}']):
            print(result)
