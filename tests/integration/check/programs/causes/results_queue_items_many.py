import multiprocessing
def work(queue):
    queue.put([lambda: 1])
def make():
    class Local: pass
    return Local()
if __name__ == "__main__":
    for _ in range(3):
        queue = multiprocessing.Queue()
        child = multiprocessing.Process(target=work, args=(queue,))
        child.start(), queue.get(), child.join()
        with multiprocessing.Pool(2) as pool:
            pool.apply(make), pool.map(lambda n: n, range(9)), pool.map(lambda n: -n, [1])
