"""Confines what spawnsafe knows of CPython's internals: private names, and layouts of objects.

Private names change even in patch releases, so the code probes for a feature wherever it can.
"""
