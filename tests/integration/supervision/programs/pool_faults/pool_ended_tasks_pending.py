with context.Pool(1) as pool:
    pool.apply_async(time.sleep, [600])
pool = weakref.ref(pool)
gc.collect()
print(pool())
