import multiprocessing as mp, sys
with mp.Pool(1) as pool:
    print(*pool.apply(eval, ["list(__import__('sys').modules)"]), sep="\n")
