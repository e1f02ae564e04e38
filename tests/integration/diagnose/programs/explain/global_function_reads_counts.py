import hashlib, spawnsafe
early = hashlib.md5()
def work():
    return early, late
if __name__ == "__main__":
    late = hashlib.md5()
    for found in spawnsafe.explain(work).obstacles:
        print(found.path, found.stops_pickle, found.where[-9:])
