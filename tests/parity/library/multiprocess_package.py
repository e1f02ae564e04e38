"""The multiprocess package gets snapshots too, and mixes with multiprocessing's objects."""
# needs: multiprocess

import multiprocessing

import multiprocess

table = {}


def look_up(key):
    with lock:
        total.value += 1
        other.value += 1
    return table[key]


def serve(results):
    results.put(look_up("a"))


if __name__ == "__main__":
    table.update(a=1, b=2)
    lock, total, other = multiprocess.Lock(), multiprocess.Value("i"), multiprocessing.Value("i")
    with multiprocess.Pool(2) as pool:
        print(pool.map(look_up, ["a", "b"]))
    with multiprocess.Manager() as manager:
        results = manager.Queue()
        process = multiprocess.get_context("fork").Process(target=serve, args=(results,))
        process.start()
        print(results.get())
        process.join()
    print(total.value, other.value)
