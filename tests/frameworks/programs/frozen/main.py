import spawnsafe
import multiprocessing, sys, textwrap
from concurrent.futures import ProcessPoolExecutor
import helper

print("top level")

def main():
    helper.configure()
    offset = 10
    class Local:
        pass
    def work(n):
        return n * helper.SETTINGS["scale"] + offset, Local()
    with multiprocessing.Pool(2) as pool:
        print([(n, type(made) is Local) for n, made in pool.map(work, range(2))])
    with ProcessPoolExecutor(1) as executor, multiprocessing.Manager() as manager:
        shared = manager.list()
        executor.submit(lambda: shared.append(textwrap.TextWrapper.marks)).result()
        print(list(shared))
    if sys.argv[2:]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(lambda: (offset, helper.SETTINGS)))

if __name__ == "__main__":
    multiprocessing.freeze_support()
    spawnsafe.install(sys.argv[1])
    main()
