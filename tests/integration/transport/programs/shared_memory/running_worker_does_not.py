import multiprocessing as mp, numpy
table = numpy.zeros(500_000)
def total():
    return table.sum()
with mp.Pool(1) as old:
    table[250_000] = 5
    with mp.Pool(1) as new:
        print(old.apply(total), new.apply(total))
