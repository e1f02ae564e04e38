@dataclasses.dataclass
class Point:
    x: int
    def __post_init__(self): self.x += 1
    def __repr__(self): return f"at {self.x}"
class Mode(enum.Enum):
    FAST = 1
    _speed = property(lambda self: 9)
