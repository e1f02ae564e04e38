class Point:
    def size(self):
        return {0}
def measure(point):
    return point.size() * scale + {0}, point
