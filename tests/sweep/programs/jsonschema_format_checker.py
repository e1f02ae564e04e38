"""A format added to the standard checker is enforced by a worker."""
# needs: jsonschema

from concurrent.futures import ProcessPoolExecutor

from jsonschema import Draft202012Validator

SCHEMA = {"type": "array", "items": {"type": "string", "format": "sku"}}


def problems(document):
    validator = Draft202012Validator(SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER)
    return [error.message for error in validator.iter_errors(document)]


def main():
    @Draft202012Validator.FORMAT_CHECKER.checks("sku")
    def is_sku(value):
        return value.startswith("SKU-")

    print(problems(["SKU-1", "one"]))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(problems, ["two", "SKU-3"]).result())


if __name__ == "__main__":
    main()
