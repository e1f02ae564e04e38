"""Translations compiled in memory and a chosen locale format a bill."""
# needs: babel

import io
import multiprocessing

from babel import Locale
from babel.messages import Catalog, mofile
from babel.support import Format, Translations

translations = formats = None


def total(amount):
    return translations.gettext("Total") + ": " + formats.currency(amount, "EUR")


def main():
    global translations, formats
    catalog, data = Catalog(locale="de"), io.BytesIO()
    catalog.add("Total", "Summe")
    mofile.write_mo(data, catalog)
    translations = Translations(io.BytesIO(data.getvalue()))
    formats = Format(Locale.parse("de_DE"))
    print(total(12))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(total, [12345.6]))


if __name__ == "__main__":
    main()
