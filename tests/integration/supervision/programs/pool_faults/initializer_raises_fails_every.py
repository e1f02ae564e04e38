pool = context.Pool(2, load)
print(outcome(pool.map, len, [bytes(100_000)] * 9), outcome(next, pool.imap(abs, [1])))
pool.close()
pool.join()
with context.Pool(1, load) as pool:
    pool.apply(abs, [1])
