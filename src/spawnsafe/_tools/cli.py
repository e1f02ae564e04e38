"""Parses the `spawnsafe` command."""

from __future__ import annotations

import sys

from .._launch import bootstrap
from .run import run

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse

_USAGE = (
    "spawnsafe run [--start-method {spawn,forkserver}]"
    " (SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGS ...]"
)
_USUAL = [["run"], *(["run", "--start-method", method] for method in bootstrap.AVAILABLE_METHODS)]
_NO_PROGRAM: tuple[list[str], ...] = ([], ["-m"], ["-c"], ["--"])
_COMMANDS = {
    "run": "run a program as python would, with fork's results in its workers",
    "enable": "switch spawnsafe on for every program in this environment",
    "disable": "undo enable",
    "status": "say what is on, with the versions that a bug report needs",
}


def main() -> int:
    """Run the command, and return its exit status."""
    own, program = _split(sys.argv[1:])
    # Importing argparse would cost every run as much as starting Python does.
    if own in _USUAL and program not in _NO_PROGRAM and not sys.flags.no_site:
        return run(own[2] if own[1:] else None, program)
    command, method = _parse(own, program)
    return run(method, program) if command == "run" else _manage(command, method)


def _manage(command: str, method: str | None) -> int:
    from . import environment, status

    actions = {
        "enable": lambda: environment.enable(method),
        "disable": environment.disable,
        "status": status.status,
    }
    try:
        text = actions[command]()
    except environment.Failure as failure:
        print(f"spawnsafe {command}: {failure}", file=sys.stderr)
        return 1
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    import argparse

    parser = argparse.ArgumentParser(
        prog="spawnsafe", description="Run programs written for fork, unmodified, without fork."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    each = {
        name: commands.add_parser(
            name, help=text, description=f"{text[0].upper()}{text[1:]}.", allow_abbrev=False
        )
        for name, text in _COMMANDS.items()
    }
    each["run"].usage = _USAGE
    each["run"].epilog = (
        "SCRIPT is a file, a folder or a zip, and COMMAND one such as pytest or torchrun."
        " All that follows is the program's."
    )
    for name in ("run", "enable"):
        each[name].add_argument(
            "--start-method",
            metavar="{spawn,forkserver}",
            help="never fork the program, and start workers this way (default: the platform's way)",
        )
    return parser, each


def _parse(own: list[str], program: list[str]) -> tuple[str, str | None]:
    """Return the command and the start method, or exit with the help or with what is wrong."""
    parser, each = _parsers()
    parsed = parser.parse_args(own)
    method, refuse = getattr(parsed, "start_method", None), each[parsed.command].error
    try:
        bootstrap.check_method(method)
    except ValueError as error:
        refuse(str(error))
    if parsed.command == "run" and program in _NO_PROGRAM:
        refuse("give a SCRIPT, a COMMAND, -m MODULE or -c CODE")
    if parsed.command == "run" and sys.flags.no_site:
        refuse("python's -S option leaves spawnsafe no way into the program: drop it")
    return parsed.command, method


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Separate our arguments from the program's, which argparse would try to understand."""
    for place, word in enumerate(arguments[1:] if arguments[:1] == ["run"] else (), 1):
        starts_program = word in ("-", "--") or word[:2] in ("-m", "-c") or word[:1] != "-"
        if starts_program and arguments[place - 1] != "--start-method":
            return arguments[:place], arguments[place:]
    return arguments, []
