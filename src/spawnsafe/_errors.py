"""The exceptions that spawnsafe raises."""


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
    """Workers may have something otherwise than their parent, and nothing there would raise.

    The message names it by its path, says why, and what to change. It is given once for each path.
    """

    __module__ = "spawnsafe"
