"""An activated translation words durations and numbers."""
# needs: humanize

from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import humanize


def describe(hours):
    return humanize.naturaldelta(timedelta(hours=hours)), humanize.intcomma(hours * 3600)


def main():
    print(describe(5))
    humanize.i18n.activate("de_DE")
    print(describe(5))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(describe, 80).result())


if __name__ == "__main__":
    main()
