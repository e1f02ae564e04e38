"""`spawnsafe check`: what would go wrong under stock spawn, found in one run of the program.

`fresh_import` records what a worker's import would give, as the program's own imports end, and
`statements` what the program then does to libraries. At each start, `session` has `pickling` try
stock pickle, and `global_state` and `library_state` compare the parent with those records. In the
worker, `tracing` reports a difference once a line is seen to depend on it.
"""
