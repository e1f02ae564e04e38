import multiprocessing as mp, os, time, numpy
def file_of(array):
    address = array.ctypes.data
    for line in open("/proc/self/maps"):
        bounds, _, _, _, inode, *_ = line.split()
        low, high = (int(bound, 16) for bound in bounds.split("-"))
        if low <= address < high:
            return int(inode)
def look(*arrays):
    answers = mp.SimpleQueue()
    def work():
        answers.put([(file_of(array), int(array[-1])) for array in arrays])
        for array in arrays:
            array[-1] = -1
    process = mp.Process(target=work)
    process.start()
    process.join()
    return answers.get()
def payload_files():
    entries = [e for e in os.scandir("/proc/self/fd") if "memfd:spawnsafe" in os.path.realpath(e)]
    try:
        return len({entry.stat().st_ino for entry in entries})
    except FileNotFoundError:
        return payload_files()
