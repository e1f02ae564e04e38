"""A factory for a custom Arrow subclass and a custom locale are shared."""
# needs: arrow

import multiprocessing

import arrow
from arrow.locales import EnglishLocale


class PirateLocale(EnglishLocale):
    names = ["en-pirate"]
    past = "{0} astern"


class FiscalArrow(arrow.Arrow):
    def fiscal_year(self):
        return self.shift(months=3).year


factory = arrow.ArrowFactory(FiscalArrow)


def describe(text):
    day = factory.get(text)
    return day.fiscal_year(), day.humanize(factory.get("2021-01-01"), locale="en-pirate")


def main():
    print(describe("2020-02-01"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(describe, ["2020-11-01"]))


if __name__ == "__main__":
    main()
