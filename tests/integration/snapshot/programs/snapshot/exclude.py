import multiprocessing as mp, settings, spawnsafe
spawnsafe.exclude("settings.token")
with mp.Pool(1) as pool:
    pool.apply(lambda: settings.token.upper())
