"""A registered URL convertor formats dates in route paths."""
# needs: starlette

import multiprocessing
from datetime import date

from starlette.convertors import Convertor, register_url_convertor
from starlette.responses import PlainTextResponse
from starlette.routing import Route


class DayConvertor(Convertor):
    regex = "[0-9]{8}"

    def to_string(self, value):
        return value.strftime("%Y%m%d")


def link(day):
    route = Route("/log/{day:day}", PlainTextResponse("ok"), name="log")
    return str(route.url_path_for("log", day=date(2020, 5, day)))


def main():
    register_url_convertor("day", DayConvertor())
    print(link(1))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(link, [17]))


if __name__ == "__main__":
    main()
