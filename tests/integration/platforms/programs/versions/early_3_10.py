"""A sitecustomize: as up to Python 3.10.5, `_bootstrap` has no `_after_fork` to call."""
import inspect
import textwrap
from multiprocessing import context, process

if hasattr(process.BaseProcess, "_after_fork"):
    source = textwrap.dedent(inspect.getsource(process.BaseProcess._bootstrap))
    inline = "util._finalizer_registry.clear(); util._run_after_forkers()"
    exec(source.replace("self._after_fork()", inline), vars(process))
    process.BaseProcess._bootstrap = vars(process).pop("_bootstrap")
    del process.BaseProcess._after_fork, context.Process._after_fork
