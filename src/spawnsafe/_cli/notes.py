"""Notices words on the command line that the user has probably meant in another way."""

from __future__ import annotations

import os

_ONLY_OURS = ("--start-method", "--require-workers")
_OURS = {
    "run": ("--report", "--trace", "--verify", "--verbose", "--python"),
    "check": ("--format", "--diff", "--python"),
}
_PARSERS = (b"argv", b"arg", b"click", b"typer", b"hydra", b"fire", b"absl")


def for_program(command: str, program: list[str]) -> list[str]:
    """Return what to say about the arguments that follow a script or a command."""
    script, *arguments = program
    options = [word.partition("=")[0] for word in arguments]
    misplaced = [option for option in options if option in _ONLY_OURS]
    is_script = script.endswith(".py") and os.path.isfile(script) and os.access(script, os.R_OK)
    shared = [option for option in options if option in _OURS[command]]
    if is_script and (misplaced or shared):
        with open(script, "rb") as file:
            text = file.read()
        if any(word in text for word in _PARSERS):  # Many programs have these two of their own.
            shared = [option for option in shared if option not in ("--verbose", "--format")]
        misplaced = [option for option in (*misplaced, *shared) if option.encode() not in text]
    notes = [
        f"{option} stands after {script}, so it goes to the program. For spawnsafe, put it before."
        for option in misplaced[:1]
    ]
    if command == "check" and is_script and arguments and arguments[0].endswith(".py"):
        notes.append(
            f"{arguments[0]} is only an argument of {script}. Check it in a run of its own."
        )
    return notes


def for_unknown_command(words: list[str], commands: list[str]) -> str:
    """Return the error for a first word that is no command."""
    import difflib

    if words[0].endswith((".py", ".ipynb")) or os.path.exists(words[0]):
        return f"{words[0]} is no command. Did you mean: spawnsafe run {' '.join(words)}"
    close = difflib.get_close_matches(words[0].lower(), commands, 1)
    advice = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(commands)}."
    return f"{words[0]!r} is no command. {advice}"
