import multiprocessing

def main():
    scale = 7
    def work(n):
        return n * scale
    with multiprocessing.Pool(1) as pool:
        print(pool.map(work, [6]), flush=True)

main()
