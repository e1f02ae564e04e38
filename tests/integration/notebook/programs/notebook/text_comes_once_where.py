import spawnsafe
with spawnsafe.get_context().Pool(1) as pool:
    pool.apply(print, ("once",))
