"""Draws the first table that `run.py` has printed in a page: each time as a multiple of fork's."""

import argparse
import itertools
from pathlib import Path

import matplotlib.pyplot as plt

STYLES = {
    "spawnsafe": ("#0072b2", "o"),
    "spawnsafe forkserver": ("#56b4e9", "o"),
    "spawn": ("#d55e00", "s"),
    "tuned forkserver": ("#e69f00", "^"),
    "loky": ("#777777", "x"),
}


def read(page):
    """Return, by the label of each row of times, its seconds by peer."""
    lines = itertools.dropwhile(lambda line: not line.startswith("| Workload | fork"), page)
    table = itertools.takewhile(lambda line: line.startswith("|"), lines)
    rows = [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in table]
    return {
        label.replace("`", ""): dict(
            zip(rows[0][1:], (float(cell[:-2]) for cell in cells), strict=True)
        )
        for label, *cells in rows[2:]
        if cells[0].endswith(" s")
    }


def draw(timed, path):
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure, axes = plt.subplots(figsize=(8, 1.5 + 0.33 * len(timed)), layout="constrained")
        for peer, (colour, marker) in STYLES.items():
            points = [(r[peer] / r["fork"], at) for at, r in enumerate(timed.values()) if peer in r]
            if points:
                axes.scatter(
                    *zip(*points, strict=True), c=colour, marker=marker, label=peer, alpha=0.85
                )
        axes.set_yticks(range(len(timed)), list(timed))
        axes.invert_yaxis()
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel("time, as a multiple of fork's (less is better)")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(alpha=0.25)
        figure.legend(loc="outside upper center", ncols=len(STYLES), frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path, help="Markdown; the chart goes beside it, as SVG")
    page = parser.parse_args().page
    times = read(page.read_text(encoding="utf-8").splitlines())
    if not times:
        parser.error(f"{page} has no table of times whose first peer is fork")
    draw(times, page.with_suffix(".svg"))
