import attrs, pydantic
@attrs.define
class Box:
    size: int = attrs.field(converter=lambda size: size * 2)
class Order(pydantic.BaseModel):
    count: int
    @pydantic.field_validator("count")
    @classmethod
    def double(cls, count): return count * 2
obj = Box(1), Order(count=1)
