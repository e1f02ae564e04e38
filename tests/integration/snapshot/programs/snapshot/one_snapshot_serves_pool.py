import multiprocessing as mp, spawnsafe
from concurrent.futures import ProcessPoolExecutor
taken = []
spawnsafe.register_adapter("sys", lambda: taken.append(1), id)
with mp.Pool(3):
    print(len(taken))
with ProcessPoolExecutor(3) as executor:
    list(executor.map(abs, range(9)))
    print(len(taken))
for _ in range(2):
    mp.Process(target=id, args=(0,)).start()
print(len(taken))
