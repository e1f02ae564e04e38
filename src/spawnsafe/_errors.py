"""The exceptions that spawnsafe raises. `import spawnsafe` loads this, so it imports nothing."""


class NotCarriedError(RuntimeError):
    """Something that a worker needs could not be taken there.

    The message names the object by its path, says why it stayed behind, and what to change.
    It is deliberately no `AttributeError`, which `getattr` and `hasattr` would swallow.
    """

    __module__ = "spawnsafe"


class WorkerLostError(RuntimeError):
    """A pool's worker died, and the task that it had is lost.

    The message names the signal or the exit code. The pool goes on with a new worker.
    """

    __module__ = "spawnsafe"


class NotCarriedWarning(RuntimeWarning):
    """A value in the workers may differ from the parent's, and using it would not raise.

    The message gives the value's path, the reason, and what to change. Each path warns once.
    """

    __module__ = "spawnsafe"
