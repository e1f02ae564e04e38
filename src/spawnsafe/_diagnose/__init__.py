"""Finds out, without starting a worker, why an object cannot be sent and how large it is.

`explain()`, `check`, pruning and error messages use this. `console` prints for the command line.
"""
