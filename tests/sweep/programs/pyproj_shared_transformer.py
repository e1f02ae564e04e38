"""A module-level transformer projects coordinates."""
# needs: pyproj

import multiprocessing

import pyproj

pyproj.network.set_network_enabled(False)
to_mercator = pyproj.Transformer.from_crs(4326, 3857, always_xy=True)
geod = pyproj.Geod(ellps="WGS84")


def project(lon, lat):
    x, y = to_mercator.transform(lon, lat)
    return round(x), round(y), round(geod.inv(0, 51.5, lon, lat)[2] / 1000)


def main():
    print(project(2.35, 48.85))
    with multiprocessing.Pool(1) as pool:
        print(
            pool.apply(
                project,
                (
                    13.4,
                    52.52,
                ),
            )
        )


if __name__ == "__main__":
    main()
