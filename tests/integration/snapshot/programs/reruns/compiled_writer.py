import hashlib, multiprocessing, os, time

import h5py


def make():
    with h5py.File("out.h5", "w") as file:
        file["rows"] = 1
    return hashlib.sha256(b"key")


key = make()


def use():
    try:
        return key.name
    except spawnsafe.NotCarriedError:
        return "refused"


if __name__ == "__main__":
    saved = os.stat("out.h5").st_mtime_ns
    time.sleep(0.1)
    import spawnsafe

    __INSTALL__
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(use))
    print(os.stat("out.h5").st_mtime_ns == saved)
