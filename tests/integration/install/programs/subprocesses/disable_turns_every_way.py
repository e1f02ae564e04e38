import multiprocessing as mp, spawnsafe, os
spawnsafe.install("spawn")
print(hasattr(mp.Process.start, "__wrapped__"), "SPAWNSAFE_START_METHOD" in os.environ)
print(spawnsafe.get_context("spawn") is mp.get_context("spawn"))
