"""Keeps pools, executors and loaders from hanging, and workers from outliving the program.

A *guard* is the parent's supervision of one pool, executor or loader, which turns a hang into an
error. `attach` makes the guards. `worker_loops` is the workers' side.
"""
