import os, sys
from multiprocessing import Pool
print(sys.argv, sys.path, __name__, globals().get("__file__"), __package__, sorted(globals()))
print(__spec__ and __spec__.name, sys.stdin.read(), sorted(os.environ), os.getenv("PYTHONPATH"))
if "--pool" in sys.argv:
    word = "caf\xe9"
    with Pool(1) as pool:
        print(pool.map(lambda n: word * n, [2]))
