"""The parent's own destructors run at exit while the libraries that they use still work."""

import json
from multiprocessing import Pool


class Report:
    def __del__(self):
        print(json.dumps({"closed": True}), flush=True)


report = Report()

if __name__ == "__main__":
    with Pool(1) as pool:
        print(pool.apply(abs, (-1,)))
