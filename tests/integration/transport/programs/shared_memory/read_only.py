import multiprocessing as mp, numpy
table = numpy.arange(500_000)
table.flags.writeable = False
