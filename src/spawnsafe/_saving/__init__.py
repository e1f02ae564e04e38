"""Pickles for files, which other programs and other Pythons load. A file is not a snapshot."""
