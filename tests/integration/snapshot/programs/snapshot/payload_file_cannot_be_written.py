import multiprocessing as mp, numpy, resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
array = numpy.ones(500_000)
with mp.Pool(2) as pool:
    print(pool.apply(lambda: int(array.sum())))
