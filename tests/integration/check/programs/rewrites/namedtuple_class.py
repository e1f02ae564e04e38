class Table:
    ROW = collections.namedtuple(typename="Record", field_names="size")
def size(row):
    return row.size
def main(scale):
    with Pool(1) as pool:
        print(pool.map(size, [Table.ROW(11)]))
