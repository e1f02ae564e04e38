import multiprocessing as mp, os, meeting
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.mkdir("room")
with mp.Pool(4, id, [os.urandom(3_000_000)]) as pool:
    print(pool.apply(abs, [-1]))
