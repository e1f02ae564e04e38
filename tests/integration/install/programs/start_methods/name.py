import collections, multiprocessing as mp
Point = collections.namedtuple("Coordinates", "x")
scale = 1

def set_scale(value):
    global scale
    scale = value

if __name__ == "__main__":
    offset = 100
    class Box:
        def __init__(self, value):
            self.value = value
    def work(point):
        return Box(point.x * scale + offset), isinstance(point, Point)
    with mp.get_context("spawn").Pool(1, set_scale, (3,)) as pool:
        box, same = pool.apply(work, (Point(2),))
        print(box.value, same, type(box) is Box, pool.apply(lambda: scale))
