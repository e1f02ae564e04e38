"""Parses the `spawnsafe` command."""

from __future__ import annotations

import sys

from .._launch import bootstrap
from .run import run

_USAGE = "spawnsafe run [--start-method {spawn,forkserver}] (SCRIPT | -m MODULE) [ARGS ...]"
_USUAL = [["run"], *(["run", "--start-method", method] for method in bootstrap.AVAILABLE_METHODS)]
_NO_PROGRAM: tuple[list[str], ...] = ([], ["-m"], ["--"])


def main() -> int:
    """Run the command, and return its exit status."""
    own, program = _split(sys.argv[1:])
    # Importing argparse would cost every run as much as starting Python does.
    if own in _USUAL and program not in _NO_PROGRAM and not sys.flags.no_site:
        return run(own[2] if own[1:] else None, program)
    return run(_parse(own, program), program)


def _parse(own: list[str], program: list[str]) -> str | None:
    """Return the start method, or exit with the help or with what is wrong."""
    import argparse

    parser = argparse.ArgumentParser(
        prog="spawnsafe", description="Run programs written for fork, unmodified, without fork."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    runner = commands.add_parser(
        "run",
        usage=_USAGE,
        help="run a program as python would, with fork's results in its workers",
        description="Run a program as python would, with fork's results in its workers.",
        epilog="SCRIPT is a file, a folder or a zip. All that follows is the program's.",
        allow_abbrev=False,
    )
    runner.add_argument(
        "--start-method",
        metavar="{spawn,forkserver}",
        help="never fork the program, and start workers this way (default: the platform's way)",
    )
    method: str | None = parser.parse_args(own).start_method
    try:
        bootstrap.check_method(method)
    except ValueError as error:
        runner.error(str(error))
    if program in _NO_PROGRAM:
        runner.error("give a SCRIPT, or -m MODULE")
    if sys.flags.no_site:
        runner.error("python's -S option leaves spawnsafe no way into the program: drop it")
    return method


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Separate our arguments from the program's, which argparse would try to understand."""
    for place, word in enumerate(arguments[1:], 1):
        starts_program = word in ("-", "--") or word.startswith("-m") or not word.startswith("-")
        if starts_program and arguments[place - 1] != "--start-method":
            return arguments[:place], arguments[place:]
    return arguments, []
