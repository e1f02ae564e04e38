import abc, dataclasses, enum, functools, math, typing
from multiprocessing import Pool
with Pool(2) as pool:
    import fractions
    T = typing.TypeVar("T")
    class Colour(enum.Enum):
        RED = 1
    class Level(enum.IntEnum):
        HIGH = 2
    class Base(abc.ABC, typing.Generic[T]):
        @abc.abstractmethod
        def area(self): ...
    @dataclasses.dataclass(frozen=True)
    class Square(Base[int]):
        side: int
        colour: Colour = Colour.RED
        tags: tuple = dataclasses.field(default_factory=tuple)
        def area(self):
            return self.side ** 2
        @functools.cached_property
        def half(self):
            return fractions.Fraction(self.side, 2)
        @classmethod
        def unit(cls):
            return cls(1)
    class TooBig(Exception):
        pass
    @functools.lru_cache
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)
    def grow(square):
        if square.side > 5:
            raise TooBig(square.side)
        bigger = dataclasses.replace(square, side=factorial(square.side))
        return bigger, Level.HIGH, str(square.half), Square.unit().area(), math.floor(1.5)
    (bigger, level, *rest), = pool.map(grow, [Square(3)])
    print(bigger == Square(6), bigger.colour is Colour.RED, level is Level.HIGH, rest)
    print(pool.map(factorial, [4]), pool.apply(Square(2).area))
    try:
        pool.apply(grow, (Square(6),))
    except TooBig as error:
        print("caught", error)
