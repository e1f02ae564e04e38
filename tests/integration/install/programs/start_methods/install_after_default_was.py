import multiprocessing as mp, sys, spawnsafe
mp.get_start_method()
held = mp.get_context("fork") if sys.platform != "win32" else mp
spawnsafe.install("spawn")
value = "set late"
for context in (mp, held):
    with context.Pool(1) as pool:
        print(pool.apply(lambda: (value, "spawnsafe._launch.worker" in sys.modules)))
