"""Validators stay disabled for a bulk load in a worker."""
# needs: attrs

import multiprocessing

import attrs


@attrs.define
class Reading:
    value: int = attrs.field(converter=int, validator=attrs.validators.ge(0))


def load(text):
    try:
        return repr(Reading(text))
    except ValueError:
        return "invalid"


def main():
    print(load("-1"))
    with attrs.validators.disabled():
        with multiprocessing.Pool(1) as pool:
            print(pool.apply(load, ("-5",)))


if __name__ == "__main__":
    main()
