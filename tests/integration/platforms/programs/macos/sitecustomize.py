"""macOS's semaphores: their value cannot be read, and cannot start above a limit, here 50."""
import _multiprocessing
import errno


class SemLock(_multiprocessing.SemLock):
    __slots__ = ()
    __module__ = "_multiprocessing"
    SEM_VALUE_MAX = 50

    def __new__(cls, kind, value, *rest):
        if value > cls.SEM_VALUE_MAX:
            raise OSError(errno.EINVAL, "Invalid argument")
        return super().__new__(cls, kind, value, *rest)

    def _get_value(self):
        raise NotImplementedError


_multiprocessing.SemLock = SemLock
_multiprocessing.flags["HAVE_BROKEN_SEM_GETVALUE"] = 1
