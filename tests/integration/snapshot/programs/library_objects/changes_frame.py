import multiprocessing, sys
sys.path.append("site-packages")
from tables import frame
__CHANGE__
def contents():
    return frame.to_dict()
with multiprocessing.Pool(1) as pool:
    print(pool.apply(contents) == contents())
