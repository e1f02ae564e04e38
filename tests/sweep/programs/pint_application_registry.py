"""The application registry has a custom unit and default format."""
# needs: pint

import multiprocessing

import pint


def convert(text):
    registry = pint.get_application_registry()
    return str(registry.Quantity(text).to("meter"))


def main():
    registry = pint.UnitRegistry()
    registry.define("smoot = 1.7018 * meter")
    registry.formatter.default_format = ".2f~P"
    pint.set_application_registry(registry)
    print(convert("3 feet"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(convert, ["364.4 smoot"]))


if __name__ == "__main__":
    main()
