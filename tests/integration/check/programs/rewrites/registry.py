TABLE = {}
def look_up(name):
    return TABLE.get(name)
def main(scale):
    TABLE["a"] = 11
    with Pool(1) as pool:
        print(pool.map(look_up, ["a"]))
