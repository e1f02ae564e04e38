"""Default error messages and nested schemas by name validate input."""
# needs: marshmallow

import multiprocessing

from marshmallow import Schema, fields

fields.Field.default_error_messages["required"] = "please fill this in"


class Author(Schema):
    name = fields.Str(required=True)


class Book(Schema):
    title = fields.Str(required=True)
    author = fields.Nested("Author")


def check(data):
    return Book().validate(data)


def main():
    print(check({"author": {"name": "Ada"}}))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(check, [{"title": "Notes", "author": {}}]))


if __name__ == "__main__":
    main()
