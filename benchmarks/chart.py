"""Draws each peer's time as a multiple of fork's."""

import matplotlib.pyplot as plt

STYLES = {
    "spawnsafe": ("#0072b2", "o"),
    "spawnsafe template": ("#56b4e9", "o"),
    "spawn": ("#d55e00", "s"),
    "tuned forkserver": ("#e69f00", "^"),
    "loky": ("#777777", "x"),
}


def draw(rows, path):
    """`rows` maps a workload and a figure's name to that figure for each peer."""
    timed = {key: row for key, row in rows.items() if key[1] != "megabytes" and "fork" in row}
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure, axes = plt.subplots(figsize=(8, 1.5 + 0.33 * len(timed)), layout="constrained")
        for peer, (colour, marker) in STYLES.items():
            points = [(r[peer] / r["fork"], at) for at, r in enumerate(timed.values()) if peer in r]
            if points:
                axes.scatter(
                    *zip(*points, strict=True), c=colour, marker=marker, label=peer, alpha=0.85
                )
        axes.set_yticks(range(len(timed)), [": ".join(key).replace("_", " ") for key in timed])
        axes.invert_yaxis()
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel("time, as a multiple of fork's (less is better)")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(alpha=0.25)
        figure.legend(loc="outside upper center", ncols=len(STYLES), frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
