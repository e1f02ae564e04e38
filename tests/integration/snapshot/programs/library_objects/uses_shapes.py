import multiprocessing, sys
sys.path.append("site-packages")
import shapes
shapes.register("square", lambda size: size * size)
import shapes.extra
def use():
    first, second = shapes.makers["square"], shapes.extra.makers["square"]
    return first(3), second(3), first is second
with multiprocessing.Pool(1) as pool:
    print(pool.apply(use))
