import multiprocessing as mp, spawnsafe
spawnsafe.install(__METHOD__)
with mp.Pool(1) as one, mp.Pool(1) as other:
    print(one.apply(hash, ("a",)) == other.apply(hash, ("a",)))
