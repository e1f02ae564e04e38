import gc, multiprocessing as mp, os, psutil
data = os.urandom(200_000)
def lap():
    with mp.Pool(2) as pool:
        pool.apply(lambda: len(data))
    del pool
    gc.collect()
    me = psutil.Process()
    return me.num_fds(), len(me.children())
lap()
print(len({lap() for _ in range(5)}), os.listdir("temporary"))
