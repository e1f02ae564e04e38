"""Takes a snapshot in the parent (`capture`) and loads it in a worker (`restore`).

`headers` has the format that those two share. The other modules each decide or apply one part: the
user's globals, the state of libraries, late imports, or the statements to rerun.
"""
