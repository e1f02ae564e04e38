"""An ellipsoid added to the named ones measures distances on Mars."""
# needs: pyproj

import multiprocessing

import pyproj


def kilometers(body, start, end):
    *_, meters = pyproj.Geod(ellps=body).inv(*start, *end)
    return body, round(meters / 1000)


def main():
    pyproj.pj_ellps["mars"] = {"a": 3396190.0, "b": 3376200.0, "description": "Mars"}
    trips = [(body, (137.4, -4.6), (77.5, 18.4)) for body in ("WGS84", "mars")]
    with multiprocessing.Pool(1) as pool:
        print(pool.starmap(kilometers, trips))


if __name__ == "__main__":
    main()
