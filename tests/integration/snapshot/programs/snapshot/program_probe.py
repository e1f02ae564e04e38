import sys
def arrived(names):
    main = vars(sys.modules["__main__"])
    return [name for name in names if not repr(main[name]).startswith("<not carried")]
def read(name):
    return len(vars(sys.modules["__main__"])[name])
_handle = [0]
def get_handle():
    return _handle[0]
