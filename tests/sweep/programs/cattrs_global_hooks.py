"""Hooks on the global converter parse and write dates."""
# needs: cattrs

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import date

import cattrs


@dataclass
class Event:
    name: str
    day: date


def convert(raw):
    event = cattrs.structure(raw, Event)
    return repr(event), cattrs.unstructure(event)


cattrs.register_structure_hook(date, lambda text, _: date.fromisoformat(text))
cattrs.register_unstructure_hook(date, lambda day: day.strftime("%d.%m.%Y"))


def main():
    print(convert({"name": "launch", "day": "2020-01-02"}))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(convert, {"name": "review", "day": "2020-03-04"}).result())


if __name__ == "__main__":
    main()
