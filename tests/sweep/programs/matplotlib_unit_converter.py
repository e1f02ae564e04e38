"""A unit converter and a registered projection are used for a plot of lap times."""
# needs: matplotlib

from dataclasses import dataclass
from multiprocessing import Process

from matplotlib import projections, units
from matplotlib.axes import Axes
from matplotlib.figure import Figure


@dataclass
class Lap:
    minutes: int
    seconds: int


class LapConverter(units.ConversionInterface):
    @staticmethod
    def convert(value, unit, axis):
        return [lap.minutes * 60 + lap.seconds for lap in value]

    @staticmethod
    def axisinfo(unit, axis):
        return units.AxisInfo(label="lap time (s)")

    @staticmethod
    def default_units(x, axis):
        return "s"


class RaceAxes(Axes):
    name = "race"


units.registry[Lap] = LapConverter()
projections.register_projection(RaceAxes)


def draw(laps):
    ax = Figure().add_subplot(projection="race")
    (line,) = ax.plot(range(len(laps)), laps)
    print(type(ax).__name__, ax.get_ylabel(), line.get_xydata().tolist())


if __name__ == "__main__":
    painter = Process(target=draw, args=([Lap(1, 32), Lap(1, 28)],))
    painter.start()
    painter.join()
