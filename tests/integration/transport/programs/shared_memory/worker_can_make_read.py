def work():
    table.setflags(write=True)
    table[0] = 9
    return int(table[0])
with mp.Pool(1) as pool:
    print(pool.apply(work), table[0])
