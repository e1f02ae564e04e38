"""Support for programs that have no file: IPython, Jupyter's kernel and Python's own prompt.

No file here imports IPython. Each finds a running shell through `ipython.shell()`, or is given it.
"""
