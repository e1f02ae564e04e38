"""Keeps pools, executors and loaders from hanging, and workers from outliving the program.

`attach` gives each its guard in the parent. `worker_loops` is the workers' side.
"""
