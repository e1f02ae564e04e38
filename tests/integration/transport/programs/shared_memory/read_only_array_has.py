other = table.copy()
def work():
    return int(table[-1]), table.base.__repr__().split()[2], other.base.__repr__().split()[2]
with mp.Pool(1) as pool:
    print(*pool.apply(work))
