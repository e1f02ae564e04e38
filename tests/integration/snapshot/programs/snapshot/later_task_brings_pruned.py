big = bytes(1_000_000)
with mp.Pool(1) as pool:
    print(pool.apply(probe.arrived, (["big"],)), pool.apply(eval("lambda: len(big)")))
