from multiprocessing import Pool
def make():
    global kept
    if "kept" not in globals():
        class Made:
            def twice(self, n):
                return 2 * n
        kept = Made
    return kept()
with Pool(1) as pool:
    first, second = pool.apply(make), pool.apply(make)
    print(type(first) is type(second), first.twice(2))
    print(pool.apply(lambda obj: type(obj) is kept, (first,)))
