class Meta(type):
    __getattr__ = __hash__ = __eq__ = __bool__ = lambda *_: 1 / 0
class Proxy(metaclass=Meta):
    __getattribute__ = __repr__ = __eq__ = __bool__ = __len__ = lambda *_: 1 / 0
FIRST, HELD = Proxy(), {'a': [Proxy()]}
