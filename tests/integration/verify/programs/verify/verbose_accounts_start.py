import hashlib, multiprocessing, sys
sys.path.append("site-packages")
import solver
digest = hashlib.sha256(b"x")
def work():
    return digest.name
if __name__ == "__main__":
    unused = bytes(1_000_000)
    solver.options["tolerance"] = 0.001
    solver.begin()
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(work))
