import dataclasses, spawnsafe
@dataclasses.dataclass(slots=True)
class Row:
    x: int
    y: int = dataclasses.field(default=5, init=False)
spawnsafe.save(Row, "first.pkl")
