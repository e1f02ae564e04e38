"""A library with a place for each kind of change that a snapshot carries."""
import abc, collections, contextvars, functools, os, sys, threading


def _fail():
    raise ValueError("only at home")


class Unloadable:
    def __reduce__(self):
        return _fail, ()

    def __init__(self):
        self.rows = (row for row in [1, 2])
        next(self.rows)  # A running generator cannot be copied, so the hooks are used.

    def __call__(self, *args):
        return True


class UnhashableAbroad:
    def __init__(self):
        self.home = os.getpid()

    def __hash__(self):
        return 1 if os.getpid() == self.home else _fail()


class Plain:
    attribute = None


class Slotted:
    __slots__ = ("slot",)


class Interface(abc.ABC):
    pass


def function(default=None):
    return default


def _closure(value=None):
    return lambda: value


@functools.lru_cache(None)
def cached(key):
    return Unloadable()


def made_later():
    """Return a compiled function that its module has only from now on, as after starting CUDA."""
    import ctypes

    call = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(lambda _, argument: argument)
    name = ctypes.create_string_buffer(b"builtin")
    definition = (ctypes.c_void_p * 4)(ctypes.addressof(name), ctypes.cast(call, ctypes.c_void_p), 8)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((call, name, definition)))
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
    return new(("PyCFunction_NewEx", ctypes.pythonapi))(definition, sys.modules[__name__], __name__)


good = value = None
table, keyed, items, members, queue = {}, {}, [], set(), collections.deque()
instance, other, slotted, local = Plain(), Plain(), Slotted(), threading.local()
closure, variable = _closure(), contextvars.ContextVar("variable")
