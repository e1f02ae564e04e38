def limit():
    return pid(), os.environ.get("OMP_NUM_THREADS")
def one():
    time.sleep(0.2)
    with multiprocessing.Pool(1) as pool:
        return pool.apply(limit)
one(), one()
ahead = waiting()
os.environ["OMP_NUM_THREADS"] = "3"
os.environ["SPAWNSAFE_IDLE_SECONDS"] = "0.5"
worker, seen = one()
print(len(ahead), worker in ahead, seen, until(lambda: not waiting()))
os.environ["SPAWNSAFE_IDLE_SECONDS"] = "soon"
try:
    one()
except ValueError as error:
    print(error)
