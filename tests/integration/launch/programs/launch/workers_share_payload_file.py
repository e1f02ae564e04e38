import multiprocessing as mp, numpy
array = numpy.ones(20_000_000)
def work():
    total = int(array.sum())
    status = dict(line.split(":") for line in open("/proc/self/status"))
    return total, int(status["RssAnon"].split()[0]) * 1024 < array.nbytes / 2
with mp.Pool(1) as pool:
    print(pool.apply(work))
