def main(scale):
    with Pool(1) as pool:
        for shift in [3]:
            print(pool.map(lambda n, shift=shift, sign=1: sign * n * scale + shift, [4]))
