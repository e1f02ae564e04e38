# needs: ephem
from multiprocessing import Pool

import ephem

site = ephem.Observer()
site.lat, site.lon = "28.7606", "-17.8816"
site.elevation = 2396
site.pressure = 0
site.horizon = "-18"
sun, moon = ephem.Sun(), ephem.Moon()


def night(day):
    site.date = day + " 12:00"
    dusk = site.next_setting(sun, use_center=True)
    dawn = site.next_rising(sun, use_center=True, start=dusk)
    moon.compute(dusk)
    return f"{day}: dark from {dusk} for {(dawn - dusk) * 24:.2f} h, moon {moon.phase:.0f}%"


if __name__ == "__main__":
    with Pool(2) as pool:
        print("\n".join(pool.map(night, [f"2024/{m}/15" for m in (1, 4, 7, 10)])))
