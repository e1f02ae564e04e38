print("shop imported", flush=True)
SESSION = None
catalogue = [f"item {n}" for n in range(50_000)]


def __getattr__(name):
    if name == "made_up":
        return "on demand"
    raise AttributeError(name)
