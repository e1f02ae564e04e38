import contextvars
SIZE = contextvars.ContextVar("size", default=1)
def size(_):
    return SIZE.get()
def main(scale):
    SIZE.set(11)
    with Pool(1) as pool:
        print(pool.map(size, [0]))
