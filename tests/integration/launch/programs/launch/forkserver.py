import multiprocessing as mp, os, posix, signal, time, kit
def ask(function):
    with mp.Pool(1) as pool:
        return pool.apply(function)
def imported_in():
    return kit.IMPORTED_IN[0] >> 40
