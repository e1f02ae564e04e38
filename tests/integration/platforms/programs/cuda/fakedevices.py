"""Lets the Python code of torch's devices run on a CPU build, by faking only what is written in C.

That is `torch.cuda`, which ROCm shares, `torch.xpu` and `torch.mps`. Starting a device is printed.
"""
import ctypes
import multiprocessing
import os
import types

import torch

C = torch._C


class Compiled:
    """Stands for an instance of a pybind11 class, which pickle refuses."""

    def __init__(self, **attributes):
        vars(self).update(attributes, pointer=ctypes.pointer(ctypes.c_int()))


class MethodDef(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("call", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)]


def bind(module, name, function):
    """Put a new built-in function in a module, as pybind11's `def` does."""
    call = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(lambda _, argument: function(argument))
    definition = MethodDef(name.encode(), ctypes.cast(call, ctypes.c_void_p), 8, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((call, definition)))
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
    make = new(("PyCFunction_NewEx", ctypes.pythonapi))
    setattr(module, name, make(ctypes.addressof(definition), module, module.__name__))


def properties(_index):
    return Compiled(name="Fake", major=9, minor=0, total_memory=1 << 30, multi_processor_count=8, has_bfloat16_conversions=True)


def fake(kind):
    module = getattr(torch, kind)

    def initialise():
        os.write(2, f"INIT {kind} {multiprocessing.current_process().name}\n".encode())
        module.default_generators = (torch.Generator(), torch.Generator())
        bind(module, "_get_device_properties", properties)

    for name, function in {
        "init": initialise,
        "getDeviceCount": lambda: 2,
        "getCurrentRawStream": lambda index: 0,
        "isCurrentStreamCapturing": lambda: False,
        "getDevice": lambda: 0,
        "setDevice": lambda index: None,
        "getArchFlags": lambda: "sm_90",
        "synchronize": lambda *_: None,
        "emptyCache": lambda: None,
    }.items():
        setattr(C, f"_{kind}_{name}", function)
    module._exchange_device, module._maybe_exchange_device = lambda index: 0, lambda index: 0


fake("cuda")
fake("xpu")
torch.cuda._cudart = object()
C._has_xpu = C._has_mps = True
C._mps_get_default_generator = type("Generator", (torch.Generator,), {"device": torch.device("mps")})
C._nccl_version = lambda: (2 << 32) + (27 << 16) + 3
C._nccl_version_suffix = lambda: b""
torch.backends.cudnn._cudnn = types.SimpleNamespace(getVersionInt=lambda: 91002)


def with_accelerator():
    """`torch.accelerator` is compiled throughout, and real CPU code asks it too."""
    from unittest import mock

    answers = {"is_available": lambda: True, "device_count": lambda: 2, "current_accelerator": lambda **_: torch.device("cuda")}
    return mock.patch.multiple(torch.accelerator, **answers), mock.patch.object(torch, "Stream", lambda _: torch._C.Stream("cpu"))
