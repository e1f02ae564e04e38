big = bytes(1_000_000)
KEEP
with mp.Pool(1) as pool:
    print(pool.apply(probe.read, ("big",)))
