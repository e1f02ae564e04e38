"""A registered namespace adds temperature conversions to every series."""
# needs: polars

from concurrent.futures import ProcessPoolExecutor

import polars as pl


@pl.api.register_series_namespace("weather")
class Weather:
    def __init__(self, series: pl.Series) -> None:
        self._series = series

    def fahrenheit(self) -> pl.Series:
        return self._series * 1.8 + 32


def convert(celsius: list[float]) -> list[float]:
    return pl.Series("celsius", celsius).weather.fahrenheit().to_list()


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(convert, [-40.0, 0.0, 25.0]).result())
