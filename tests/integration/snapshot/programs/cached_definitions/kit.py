import sys
class Base:
    pass
def kinds():
    return [cls.__name__ for cls in Base.__subclasses__()]
def has_kept_definitions():
    module = sys.modules.get("spawnsafe._snapshot.cached_definitions")
    return module is not None and module._kept.value is not None
