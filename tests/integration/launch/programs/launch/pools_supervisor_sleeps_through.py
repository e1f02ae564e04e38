import multiprocessing as mp, multiprocessing.pool, os, spawnsafe
rounds, stock = [], mp.pool.Pool._maintain_pool
def maintain(*args):
    # It rightly stays awake from a worker's last moments until that can be reaped.
    if not mp.connection.wait([worker.sentinel for worker in args[3]], 0):
        rounds.append(1)
    stock(*args)
mp.pool.Pool._maintain_pool = staticmethod(maintain)
pool = __CONTEXT__.Pool(1, maxtasksperchild=500)
results = pool.imap(lambda _: os.getpid(), range(1000))
pool.close()
pool.join()
print(len(set(results)), len(rounds) < 50)
