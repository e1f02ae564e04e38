import multiprocessing as mp, spawnsafe
lock = mp.get_context("fork").Lock()
with spawnsafe.get_context().Pool(1) as pool:
    print(pool.apply(abs, (-1,)))
