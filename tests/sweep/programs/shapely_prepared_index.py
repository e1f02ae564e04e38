"""A spatial index and prepared geometries answer point queries."""
# needs: shapely

import multiprocessing

from shapely import Point, STRtree, box
from shapely.prepared import prep

tree = city = None


def locate(x, y):
    point = Point(x, y)
    return tree.query(point, predicate="within").tolist(), city.contains(point)


def main():
    global tree, city
    tree = STRtree([box(i, 0, i + 1, 1) for i in range(5)])
    city = prep(Point(3, 0).buffer(1.5))
    print(locate(0.5, 0.5))
    with multiprocessing.Pool(1) as pool:
        print(
            pool.apply(
                locate,
                (
                    3.5,
                    0.5,
                ),
            )
        )


if __name__ == "__main__":
    main()
