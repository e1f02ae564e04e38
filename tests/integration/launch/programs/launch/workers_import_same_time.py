import multiprocessing as mp, os, meeting
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
first = mp.Process()  # The first start also makes a fresh import, to compare with.
first.start(), first.join()
os.mkdir("room")
with mp.Pool(4, id, [os.urandom(3_000_000)]) as pool:
    print(pool.apply(abs, [-1]))
