import multiprocessing, time
table, unused = bytes(3_000_000), bytes(5_000_000)
def work(n):
    time.sleep(0.05)
    return len(table)
with multiprocessing.Pool(2) as pool:
    print(pool.map(work, range(4)))
