"""A global FFT backend takes over the transforms that a worker asks for."""
# needs: scipy, numpy

import multiprocessing as mp

import numpy as np
import scipy.fft


class NumpyBackend:
    __ua_domain__ = "numpy.scipy.fft"

    def __init__(self):
        self.calls = []

    def __ua_function__(self, method, args, kwargs):
        function = getattr(np.fft, method.__name__, None)
        if function is None:
            return NotImplemented
        self.calls.append(method.__name__)
        return function(*args, **kwargs)


backend = NumpyBackend()
scipy.fft.set_global_backend(backend)


def smooth(signal):
    spectrum = scipy.fft.rfft(signal)
    spectrum[2:] = 0
    return scipy.fft.irfft(spectrum).round(3).tolist(), backend.calls


if __name__ == "__main__":
    with mp.Pool(1) as pool:
        print(pool.apply(smooth, ([1.0, 5.0, 2.0, 8.0, 3.0, 1.0],)))
