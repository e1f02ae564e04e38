import sys
def has(name):
    return type(sys.modules[name]) is type(sys)  # And so is no placeholder.
def level(name):
    return name in sys.modules and sys.modules[name].LEVEL
def call(name, *arguments):
    return getattr(sys.modules["__main__"], name[::-1])(*arguments)
def hints(name):
    return __import__("typing").get_type_hints(getattr(sys.modules["__main__"], name[::-1]))
def names():
    return [name for name in dir(sys.modules["__main__"]) if name.startswith("ev")]
