import multiprocessing
import spawnsafe

def square(n):
    return n * n

if __name__ == "__main__":
    spawnsafe.install("spawn")
    with multiprocessing.Pool(1) as pool:
        print(pool.map(square, range(3)))
