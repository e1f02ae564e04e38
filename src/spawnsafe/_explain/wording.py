"""Puts sizes, and text from the program, in a form that can be shown."""


def size_in_words(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} GB"


def printable(line: str) -> str:
    """Names and messages come from the program, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
