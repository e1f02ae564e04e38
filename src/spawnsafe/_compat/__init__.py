"""The private names of the standard library, and CPython's object layouts.

These change in patch releases, so features are probed and versions are not compared.
"""
