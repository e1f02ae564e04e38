import functools
def given(value):
    return lambda function: functools.partial(function, value)
def main(scale):
    @given(3)
    def grow(base, n):
        return base + scale * n
    with Pool(1) as pool:
        print(pool.map(grow, [4]))
