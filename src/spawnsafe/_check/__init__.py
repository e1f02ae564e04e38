"""`spawnsafe check`: what would go wrong under stock spawn, found in one run of the program.

`fresh_import` records what a worker's import would give, as the program's own imports end. At each
start, `session` has `pickling` try stock pickle, and `global_state` compare the parent with that
record. In the worker, `tracing` reports a difference once a line is seen to depend on it.
"""
