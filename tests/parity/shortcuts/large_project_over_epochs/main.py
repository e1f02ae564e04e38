# needs: torch
"""Each epoch sees a large project's code as the parent has it, and nothing of an earlier epoch's."""

import importlib
import pathlib

import torch

HEAD = """
import abc, argparse, dataclasses, enum, functools, typing
MISSING = "not given" * 2
LIMIT = 1
Colour = enum.Enum("Colour", "RED GREEN", module=__name__)
class Base(abc.ABC):
    registry, count = {}, 0
    @property
    def size(self): return LIMIT
@dataclasses.dataclass
class Options(Base):
    rate: typing.Optional[float] = 0.5
    tags: list = dataclasses.field(default_factory=list)
    def grown(self): return super().size + 1
def pick(given=MISSING, mode=argparse.SUPPRESS, seen=[], *, colour=Colour.RED):
    seen.append(1)
    return given is MISSING, mode is argparse.SUPPRESS, len(seen), colour is Colour.RED
def counter():
    total = 0
    def count(): return total
    return count
count = counter()
@functools.lru_cache
def cached(number): return number * LIMIT
"""
pathlib.Path("project.py").write_text(
    HEAD + "".join(f"def step{n}(x=0): return x + {n}\n" for n in range(250))
)
project = importlib.import_module("project")


class Probe:
    action = None

    def __len__(self):
        return 1

    def __getitem__(self, index):
        options = project.Options()
        seen = (
            options,
            options.grown(),
            project.Base.registry,
            project.Base.count,
            project.count(),
        )
        seen += (project.step1(), project.step2.__name__, vars(project.step3), project.cached(2))
        seen = repr(
            (
                *seen,
                isinstance(1, project.Base),
                hasattr(project, "step4"),
                project.Options.__name__,
            )
        )
        return seen + repr(self.action and self.action()), options


def in_parent():
    yield from ("nothing", "nothing", "nothing")
    project.LIMIT = 5
    yield "a global"
    project.Base.registry["a"] = 1
    project.count.__closure__[0].cell_contents = 7
    yield "a class's dict, and a cell"
    project.step1.__defaults__, project.step2.__name__, project.step3.mark = (100,), "renamed", 1
    yield "functions"
    project.Options.__name__ = "Settings"
    del project.step4
    yield "names"
    project.Base.register(int)
    yield "a virtual subclass"
    importlib.reload(project)
    yield from ("reloaded", "nothing")


def changes_code():
    project.Base.count += 1
    project.step1.__code__ = project.step9.__code__
    return project.pick()


if __name__ == "__main__":
    probe = Probe()
    loader = torch.utils.data.DataLoader(probe, None, num_workers=1, collate_fn=tuple)

    def epoch(label, action=None):
        probe.action = action
        ((seen, options),) = loader
        print(label, seen, type(options) is project.Options)

    for action in (None, None, None, project.pick, project.pick, None, changes_code, None):
        epoch("in the worker", action)
    for label in in_parent():
        epoch(label)
