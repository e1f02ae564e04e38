from multiprocessing import Pool
count, mode = 0, "start"
def prepare():
    global made_here
    made_here = "worker's"
with Pool(1, prepare) as pool:
    count, mode, made_here, seen = 50, "changed", "parent's", []
    def bump():
        global count
        count += 1
        seen.append(count)
        return count, mode, made_here, seen
    print(pool.apply(bump), pool.apply(bump), sep="\n")
    for factor in (2, 3):
        print(pool.map(lambda n: n * factor, [5]))
print(count, seen)
