from multiprocessing import Pool
def version():
    return 1
with Pool(1) as old:
    def version():
        return 2
    def newer():
        return 3
    with Pool(1) as new:
        print(old.apply(version), new.apply(version), old.apply(newer), new.apply(newer))
