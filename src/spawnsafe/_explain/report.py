"""What `explain()` returns, and how that is shown."""

from __future__ import annotations

import dataclasses
import html
from typing import Any

from .wording import printable, size_in_words


@dataclasses.dataclass(frozen=True)
class Obstacle:
    """Something that cannot be sent. `count` includes others like it that are not listed."""

    path: str
    type: str
    where: str | None
    stops_pickle: bool
    stops_spawnsafe: bool
    cause: str
    remedy: str
    count: int = 1


@dataclasses.dataclass(frozen=True)
class Part:
    """A heavy part, with its size in bytes."""

    path: str
    type: str
    size: int


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Print it, or read its fields. `unchecked` has the paths whose hooks were not safe to run."""

    name: str
    type: str
    size: int
    obstacles: tuple[Obstacle, ...]
    heaviest: tuple[Part, ...]
    unchecked: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data, fit for `json.dumps`."""
        fields = dataclasses.asdict(self).items()
        return {name: list(value) if type(value) is tuple else value for name, value in fields}

    def __repr__(self) -> str:
        lines = [_headline(self)]
        for obstacle in self.obstacles:
            lines += ["", f"{_subject(obstacle)} stops {_victims(obstacle)}."]
            lines += (f"  {line}" for line in (obstacle.cause, obstacle.remedy))
        if self.unchecked:
            lines += ["", _unchecked(self)]
        if self.heaviest:
            lines += ["", "Heaviest parts:"]
            lines += (f"  {size_in_words(p.size):>9}  {p.path} ({p.type})" for p in self.heaviest)
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        rows = [(_subject(o), _victims(o), o.cause, o.remedy) for o in self.obstacles]
        parts = [(part.path, part.type, size_in_words(part.size)) for part in self.heaviest]
        return "".join(
            (
                f"<p><b>{html.escape(_headline(self))}</b></p>",
                _table(("Obstacle", "Stops", "Why", "What to change"), rows),
                f"<p>{html.escape(_unchecked(self))}</p>" if self.unchecked else "",
                _table(("Heaviest parts", "Type", "Size"), parts),
            )
        )


def _headline(report: Explanation) -> str:
    stock = sum(obstacle.count for obstacle in report.obstacles if obstacle.stops_pickle)
    ours = sum(obstacle.count for obstacle in report.obstacles if obstacle.stops_spawnsafe)
    verdict = f"{_many(stock)} stock pickle, and {_many(ours)} spawnsafe"
    verdict = verdict if stock or ours else "nothing stops stock pickle or spawnsafe"
    return f"{report.name} ({report.type}, {size_in_words(report.size)}): {verdict}."


def _many(count: int) -> str:
    return {0: "nothing stops", 1: "1 obstacle stops"}.get(count, f"{count:,} obstacles stop")


def _subject(obstacle: Obstacle) -> str:
    others = f", with {obstacle.count - 1:,} more like it," if obstacle.count > 1 else ""
    return obstacle.path + others


def _victims(obstacle: Obstacle) -> str:
    if obstacle.stops_pickle and obstacle.stops_spawnsafe:
        return "both stock pickle and spawnsafe"
    return "stock pickle only" if obstacle.stops_pickle else "spawnsafe only"


def _unchecked(report: Explanation) -> str:
    return f"Not checked, since pickling them closes something: {', '.join(report.unchecked)}."


def _table(heads: tuple[str, ...], rows: list[Any]) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        first, *rest = map(html.escape, cells)
        texts = [f"<code>{first}</code>" if tag == "td" else first, *rest]
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)

    lines = [row("th", heads), *(row("td", cells) for cells in rows)]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if rows else ""
