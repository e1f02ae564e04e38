"""Says, after the traceback of a failed `torch.save` or `pickle.dump`, how to save after all."""

from __future__ import annotations

import pickle
import re
import traceback

from .._pickling import notices

_OF_NAMES = re.compile(r"local object|lambda|attribute lookup|not found as|not the same object")
_OURS = ("spawnsafe.", "multiprocessing.", "multiprocess.", "concurrent.", "dill", "cloudpickle")


def tell(error: BaseException) -> None:
    """Do so if that is the error that has ended the program."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    homes = [str(frame.f_globals.get("__name__")) for frame in frames]
    text = (
        str(error) if isinstance(error, pickle.PicklingError | AttributeError | TypeError) else ""
    )
    is_refusal = isinstance(error, pickle.PicklingError) or re.search("pickl|local object", text)
    if not is_refusal or not frames or any(home.startswith(_OURS) for home in homes):
        return
    if "torch.serialization" in homes:
        way = "spawnsafe.save(obj, path), or torch.save(obj, path, pickle_module=spawnsafe.pickle),"
    elif not {"dump", "dumps"}.isdisjoint(frames[-1].f_code.co_names) or homes[-1] == "pickle":
        way = "spawnsafe.save(obj, path), or spawnsafe.pickle.dump(obj, file),"
    else:
        return
    does = "saves lambdas, closures and local classes"
    does = does if _OF_NAMES.search(text) else "names the path of each part that cannot be saved"
    notices.tell(
        f"{way} {does}. If spawnsafe.save fails, an earlier file at that path stays whole."
    )
