"""Packages, relative and late imports, made-up modules and dynamic lookups all keep their state."""

import importlib.resources
import sys
import types
import uuid
from multiprocessing import Pool

import shop
from shop.plugins import tax

settings = types.ModuleType("settings")
settings.RATE = 3
sys.modules["settings"] = settings
sys.modules["blocked"] = None
HEAVY = list(range(100_000))
QUERIED = bytes(1_000_000)


def work(name):
    import settings
    from shop import late

    try:
        import blocked  # noqa: F401
    except ImportError:
        was_blocked = True
    text = (importlib.resources.files("shop") / "motto.txt").read_text().strip()
    found = (getattr(shop, name)[-1], len(globals()["HEA" + "VY"]), len(eval("QUERIED")))
    return settings.RATE, late.describe(), shop.SESSION, shop.made_up, was_blocked, text, found


if __name__ == "__main__":
    shop.SESSION = session = uuid.uuid4()
    tax.RATES["book"] = 7
    with Pool(1) as pool:
        result = pool.apply(work, ("cat" + "alogue",))
    print(result[:2], result[2] == session, result[3:])
