"""A model fitted from a formula predicts in a worker."""
# needs: statsmodels, numpy, pandas

import multiprocessing

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

fit = None


def predict(dose):
    return fit.predict(pd.DataFrame({"dose": [dose]})).round(3).tolist()


def main():
    global fit
    data = pd.DataFrame({"dose": np.arange(1, 7), "gain": [1, 2.4, 3.1, 3.8, 4.1, 4.6]})
    fit = smf.ols("gain ~ np.log(dose)", data).fit()
    print(fit.params.round(3).to_dict())
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(predict, [10]))


if __name__ == "__main__":
    main()
