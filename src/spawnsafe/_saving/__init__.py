"""`save`, `load` and `spawnsafe.pickle`: files that hold lambdas, closures and local classes.

Unlike a snapshot, a file may be loaded by another program on another Python, so it has reducers of
its own and a frozen format (docs/saving.md). `reducers` writes that format and `loading` reads it.
"""
