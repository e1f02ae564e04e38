import multiprocessing as mp, numpy, resource
table, view = (whole := numpy.arange(500_000)), whole[5:]
def work():
    view[0] = -1
    return int(table[5]), int(table[-1])
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
with mp.Pool(2) as pool:
    print(pool.apply(work))
