# needs: numpy
import csv
import decimal
import json
import multiprocessing
import sys
import warnings

import numpy as np


def work():
    import other_name

    context.prec = 4
    print(decimal.Decimal(1) / 3, other_name is json)
    print(len(warnings.filters), "unix" in csv.list_dialects())
    print(np.ones(2) + 1, np.getbufsize())


if __name__ == "__main__":
    context = decimal.getcontext()
    sys.modules["other_name"] = json
    csv.unregister_dialect("unix")
    strict = np.errstate(over="raise")
    with strict:
        pass
    np.setbufsize(16384)
    warnings.resetwarnings()
    worker = multiprocessing.Process(target=work)
    worker.start()
    worker.join()
