"""A holiday calendar is found by name and applied through a series accessor."""
# needs: pandas

import multiprocessing

import pandas as pd
from pandas.tseries.holiday import AbstractHolidayCalendar, GoodFriday, Holiday, get_calendar


class PlantCalendar(AbstractHolidayCalendar):
    rules = (GoodFriday, Holiday("Founders' Day", month=4, day=1))


AbstractHolidayCalendar.start_date = pd.Timestamp("2024-01-01")
AbstractHolidayCalendar.end_date = pd.Timestamp("2025-12-31")


@pd.api.extensions.register_series_accessor("plant")
class PlantAccessor:
    def __init__(self, series):
        self._series = series

    def next_shift(self):
        day = pd.offsets.CustomBusinessDay(calendar=get_calendar("PlantCalendar"))
        return self._series.map(lambda stamp: stamp + day)


def schedule(orders):
    shifts = orders.plant.next_shift().dt.strftime("%a %Y-%m-%d").tolist()
    return shifts, len(get_calendar("PlantCalendar").holidays())


if __name__ == "__main__":
    orders = pd.Series(pd.to_datetime(["2024-03-27", "2024-03-28"]))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(schedule, (orders,)))
