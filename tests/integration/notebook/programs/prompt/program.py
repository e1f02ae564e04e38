import multiprocessing as mp, string
string.digits = "01"
class Point:
    size = 3

def fail(point):
    return point.size / 0

for context in (mp, mp.get_context("spawn")):
    with context.Pool(1) as pool:
        print("got", pool.apply(lambda p: (p.size, len(string.digits)), (Point(),)))

