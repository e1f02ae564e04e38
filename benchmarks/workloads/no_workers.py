"""A program that imports numpy and starts no worker. The runner times the whole of it."""

import numpy

assert numpy.ones(3).sum() == 3
print("{}")
