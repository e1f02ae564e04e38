# needs: aggdraw
import math
import zlib
from multiprocessing import Pool

import aggdraw

OUTLINE = aggdraw.Pen("navy", 2.5)
FILL = aggdraw.Brush("orange", 180)
ARROW = aggdraw.Path()
ARROW.moveto(0, -24)
for px, py in [(15, 20), (0, 9), (-15, 20)]:
    ARROW.lineto(px, py)
ARROW.close()


def render(heading):
    c, s = math.cos(math.radians(heading)), math.sin(math.radians(heading))
    canvas = aggdraw.Draw("RGB", (64, 64), "white")
    canvas.settransform((c, -s, 32, s, c, 32))
    canvas.path(ARROW, OUTLINE, FILL)
    pixels = canvas.tobytes()
    return heading, sum(b != 255 for b in pixels), zlib.crc32(pixels)


if __name__ == "__main__":
    with Pool(2) as pool:
        for row in pool.map(render, range(0, 360, 60)):
            print("heading %3d ink %d crc %08x" % row)
