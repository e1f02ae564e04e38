SCALE = 1
def grow(n):
    return n * SCALE + 3
def main(scale):
    global SCALE
    SCALE = scale
    with Pool(1) as pool:
        print(pool.map(grow, [4]))
