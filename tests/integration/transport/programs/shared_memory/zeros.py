import multiprocessing, os, numpy
BUFFER = numpy.zeros(64 << 20, numpy.uint8)
MARKED = [0, (1 << 20) - 1, 5 << 20, 40_000_001]
BUFFER[MARKED] = 7
def marked():
    return len(BUFFER), numpy.flatnonzero(BUFFER).tolist() == MARKED
def megabytes_in_use():
    files = [e for e in os.scandir("/proc/self/fd") if "memfd:spawnsafe" in os.path.realpath(e)]
    return max(file.stat().st_blocks for file in files) * 512 >> 20
with multiprocessing.Pool(1) as pool:
    print(megabytes_in_use() < 8, *pool.apply(marked))
