"""Takes a snapshot in the parent (`capture`) and loads it in a worker (`restore`).

`headers` has the format that those two share. The other modules each decide or apply one part: the
user's globals, the state of libraries, late (deferred) imports, or the statements to rerun.
Throughout, code *names* an identifier if it mentions it, and a *loss* is a way in which a worker
may differ from its parent, which gets a warning.
"""
