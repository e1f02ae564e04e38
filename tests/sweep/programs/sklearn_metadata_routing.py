"""Metadata routing sends sample weights to the step of a pipeline that asked for them."""
# needs: sklearn, numpy

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import sklearn
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

sklearn.set_config(enable_metadata_routing=True)

PIPELINE = make_pipeline(
    StandardScaler().set_fit_request(sample_weight=False),
    Ridge(alpha=0.1).set_fit_request(sample_weight=True),
)
X = np.arange(5.0).reshape(-1, 1)
Y = np.array([0.0, 1.0, 2.0, 3.0, 20.0])


def forecast(weights):
    PIPELINE.fit(X, Y, sample_weight=np.array(weights))
    return round(float(PIPELINE.predict([[5.0]])[0]), 3)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(forecast, [[1, 1, 1, 1, 1], [1, 1, 1, 1, 0]])))
