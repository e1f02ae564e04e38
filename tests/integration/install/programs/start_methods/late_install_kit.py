LIMIT = 1
_verbose = False
_registry = {}
def enable_verbose():
    global _verbose
    _verbose = True
def register(name, entry):
    _registry[name] = entry
def report():
    return LIMIT, _verbose, sorted(_registry)
