import threading
from multiprocessing import Lock, Pool
def main():
    with Pool(1) as pool:
        for held in (threading.Lock(), Lock()):
            try:
                pool.apply(lambda: held)
            except (TypeError, RuntimeError) as error:
                print(type(error).__name__)
        print(pool.apply(lambda: "still works"))
main()
