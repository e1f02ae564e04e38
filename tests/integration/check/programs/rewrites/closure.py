def main(scale):
    base = 3
    def grow(n: int) -> int:
        return base if n == 0 else scale + grow(n - 1)
    with Pool(1) as pool:
        print(pool.map(grow, [4]))
