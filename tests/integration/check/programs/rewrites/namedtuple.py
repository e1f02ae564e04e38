Row = collections.namedtuple("Record", "size")
def size(row):
    return row.size
def main(scale):
    with Pool(1) as pool:
        print(pool.map(size, [Row(11)]))
