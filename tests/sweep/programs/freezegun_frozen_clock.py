"""The clock stays frozen in a child started inside the block."""
# needs: freezegun

import datetime
import multiprocessing

from freezegun import freeze_time


def due(days):
    print(datetime.datetime.now() + datetime.timedelta(days=days), datetime.date.today())


def main():
    with freeze_time("2012-01-14 03:00:00") as clock:
        due(0)
        clock.tick(datetime.timedelta(hours=2))
        process = multiprocessing.Process(target=due, args=(30,))
        process.start()
        process.join()
        assert process.exitcode == 0


if __name__ == "__main__":
    main()
