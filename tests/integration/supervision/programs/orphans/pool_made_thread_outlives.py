import os, threading, time
if __name__ == "__main__":
    pools = []
    maker = threading.Thread(target=lambda: pools.append(context.Pool(1)))
    maker.start()
    maker.join()
    with pools[0] as pool:
        first = pool.apply(os.getpid)
        time.sleep(0.3)
        print(pool.apply(os.getpid) == first, pool.apply(threading.active_count))
