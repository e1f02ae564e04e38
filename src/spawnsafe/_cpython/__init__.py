"""The home of the standard library's private names and CPython's object layouts.

These change in patch releases, so features are probed and versions are not compared.
"""
