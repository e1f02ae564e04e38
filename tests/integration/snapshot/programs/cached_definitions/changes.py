import gc, sys, kit, shapes
def look():
    return shapes.Square.sides, shapes.Square().area(), kit.kinds(), shapes.Square()
def meddle():
    shapes.Square.sides = shapes.UNIT = -1
    shapes.step_2.__defaults__ = (-1,)
def show():
    *found, square = in_worker(look)
    print(*found, type(square) is shapes.Square)
show(), show(), show()
was_kept = in_worker(kit.has_kept_definitions)
shapes.UNIT = 10
show()
shapes.Square.sides = 5
show()
shapes.step_2.__defaults__ = (3,)
show(), show()
in_worker(meddle)
show()
import colorsys  # A fork server imports this too, and loads the definitions again.
show()
del shapes, sys.modules["shapes"]
gc.collect()
print(in_worker(kit.kinds))
print("kept:", was_kept)
