import multiprocessing as mp
import __NAME__ as helper

done = helper.configure()
with mp.Pool(1) as pool:
    print(*pool.apply(helper.work))
done.set()
