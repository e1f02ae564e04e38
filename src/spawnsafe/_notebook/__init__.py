"""IPython, Jupyter and the interactive prompt."""
