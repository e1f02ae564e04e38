"""A model created from a runtime schema validates rows."""
# needs: pydantic

import multiprocessing

from pydantic import ConfigDict, Field, ValidationError, create_model

Row = None


def validate(rows):
    for row in rows:
        try:
            print(Row.model_validate(row).model_dump_json())
        except ValidationError as error:
            print([(item["loc"], item["type"]) for item in error.errors()])


def main():
    global Row
    columns = {"name": (str, ...), "age": (int, Field(ge=0))}
    Row = create_model("Row", __config__=ConfigDict(str_to_upper=True), **columns)
    validate([{"name": "ada", "age": "36"}])
    process = multiprocessing.Process(
        target=validate, args=([{"name": "bo", "age": 4}, {"age": -1}],)
    )
    process.start()
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    main()
