import multiprocessing as mp, spawnsafe
queue = mp.get_context("fork").Queue()
spawnsafe.get_context(__METHOD__).Process(__CALL__).start()
