"""Times are normalized across a daylight saving change in a shared zone."""
# needs: pytz

import multiprocessing
from datetime import datetime, timedelta

import pytz

ZONE = pytz.timezone("America/New_York")
START = ZONE.localize(datetime(2021, 3, 13, 12))


def after(hours):
    moment = ZONE.normalize(START + timedelta(hours=hours))
    return moment.isoformat(), moment.tzname(), ZONE is pytz.timezone(ZONE.zone)


def main():
    print(after(1))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(after, (24,)))


if __name__ == "__main__":
    main()
