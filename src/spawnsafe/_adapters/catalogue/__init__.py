"""One file for each library that needs an adapter, named as that package is imported.

`_adapters.load` imports a file once its package is in `sys.modules`. A worker also imports it to
load an object or a setting. A file must not import a submodule that the program may not have, so
reducers name their types in strings. `registry` shows what a file can declare.
"""
