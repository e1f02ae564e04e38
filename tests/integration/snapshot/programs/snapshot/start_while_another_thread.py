import multiprocessing as mp, threading
class Item:
    pass
table, done = {n: Item() for n in range(3000)}, threading.Event()
def churn():
    while not done.wait(0.0001):
        table[object()] = Item()
threading.Thread(target=churn).start()
try:
    for _ in range(3):
        with mp.Pool(1) as pool:
            print(pool.apply(lambda: len(table) >= 3000))
finally:
    done.set()
