from multiprocessing import Pool
def define():
    class Counter:
        made = 0
        def __init__(self):
            type(self).made += 1
        def owner(self):
            return OWNER
    return Counter
OWNER = "start"
def main():
    global OWNER
    early = define()
    with Pool(1, lambda cls: None, (early,)) as pool:
        cls = early if __DEFINED_BEFORE__ else define()
        OWNER, method = "parent", cls.owner
        results = [pool.apply(lambda: (cls(), cls, cls.made)) for _ in range(2)]
    print([(type(obj) is cls, back is cls, made) for obj, back, made in results])
    print(cls.made, cls.owner is method, results[0][0].owner())
main()
