"""A cached recurrence set with exclusions is queried by a worker."""
# needs: dateutil

from concurrent.futures import ProcessPoolExecutor
from datetime import datetime

from dateutil import parser, rrule

meetings = rrule.rruleset(cache=True)
european = parser.parserinfo(dayfirst=True)


def next_meeting(text):
    return meetings.after(parser.parse(text, european)).isoformat()


def main():
    meetings.rrule(rrule.rrule(rrule.WEEKLY, count=30, dtstart=datetime(2022, 1, 3)))
    meetings.exdate(datetime(2022, 5, 9))
    print(next_meeting("04/01/2022"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(next_meeting, "03/05/2022").result())


if __name__ == "__main__":
    main()
