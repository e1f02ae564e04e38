import multiprocessing, sys, warnings, spawnsafe
sys.path.append("site-packages")
import solver
solver.options["tolerance"] = 0.001
{}
with multiprocessing.Pool(2) as pool:
    print(pool.apply(lambda: solver.options))
    pool.close()
    pool.join()
