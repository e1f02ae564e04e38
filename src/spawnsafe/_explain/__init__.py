"""`explain()`: what stops an object from reaching a worker, and what makes it heavy."""
