"""Parses the `spawnsafe` command."""

from __future__ import annotations

import sys

from .._launch import bootstrap
from .run import run

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse

_PROGRAM = "[--start-method {spawn,forkserver}] (SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGS ...]"
_USAGES = {
    "run": f"spawnsafe run [--verbose] [--verify] [--report] [--trace FILE] {_PROGRAM}",
    "check": f"spawnsafe check [--format {{text,json,github}}] {_PROGRAM}",
}
_WITH_VALUE = ("--start-method", "--trace", "--format")
_USUAL = [["run"], *(["run", "--start-method", method] for method in bootstrap.AVAILABLE_METHODS)]
_NO_PROGRAM: tuple[list[str], ...] = ([], ["-m"], ["-c"], ["--"])
_COMMANDS = {
    "run": "run a program as python would, with fork's results in its workers",
    "check": "run a program, and say what would go wrong under stock spawn",
    "enable": "switch spawnsafe on for every program in this environment",
    "disable": "undo enable",
    "status": "say what is on, with the versions that a bug report needs",
}


def main() -> int:
    """Run the command, and return its exit status."""
    own, program = _split(sys.argv[1:])
    # Importing argparse would cost every run as much as starting Python does.
    usual = [word for word in own if word != "--report"]
    if usual in _USUAL and own[0] == "run" and program not in _NO_PROGRAM and not sys.flags.no_site:
        return run(usual[2] if usual[1:] else None, program, _task("--report" in own, None))
    given = _parse(own, program)
    if given.command == "check":
        from .check import check

        return check(given.format, given.start_method, program)
    if given.verify:
        from .verify import verify

        return verify(given.start_method, program, given.task)
    if given.command == "run":
        return run(given.start_method, program, given.task)
    return _manage(given.command, given.start_method)


def _task(report: bool, trace: str | None) -> str | None:
    if not report and trace is None:
        return None
    from .._report.session import Options

    return Options.checked(report, trace).as_task()


def _manage(command: str, method: str | None) -> int:
    from . import enable

    actions = {
        "enable": lambda: enable.enable(method),
        "disable": enable.disable,
        "status": enable.status,
    }
    try:
        text = actions[command]()
    except enable.Failure as failure:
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
    parser.set_defaults(start_method=None, report=False, trace=None, verbose=False, verify=False)
    for name, usage in _USAGES.items():
        each[name].usage = usage
        each[name].epilog = (
            "SCRIPT is a file, a folder or a zip, and COMMAND one such as pytest or torchrun."
            " All that follows is the program's."
        )
    each["run"].add_argument(
        "--verbose", action="store_true", help="say for each start what was carried, and how"
    )
    each["run"].add_argument(
        "--verify",
        action="store_true",
        help="compare each worker with its parent. The status is 1 if anything differs",
    )
    each["run"].add_argument(
        "--report", action="store_true", help="say at exit whether the workers have helped"
    )
    each["run"].add_argument("--trace", metavar="FILE", help="write a timeline for Perfetto")
    each["check"].add_argument(
        "--format",
        choices=("text", "json", "github"),
        default="text",
        help="how to write the findings. The status is 1 if there are any, 2 if unchecked",
    )
    for name in ("run", "check", "enable"):
        each[name].add_argument(
            "--start-method",
            metavar="{spawn,forkserver}",
            help="never fork the program, and start workers this way (default: the platform's way)",
        )
    return parser, each


def _parse(own: list[str], program: list[str]) -> argparse.Namespace:
    """Return the command and its options, or exit with the help or with what is wrong."""
    parser, each = _parsers()
    parsed = parser.parse_args(own)
    refuse = each[parsed.command].error
    try:
        bootstrap.check_method(parsed.start_method)
        verbose = bootstrap.VERBOSE if parsed.verbose else None
        parsed.task = bootstrap.joined(_task(parsed.report, parsed.trace), verbose)
    except ValueError as error:
        refuse(str(error))
    if parsed.command in _USAGES and program in _NO_PROGRAM:
        refuse("give a SCRIPT, a COMMAND, -m MODULE or -c CODE")
    if parsed.command in _USAGES and sys.flags.no_site:
        refuse("python's -S option leaves spawnsafe no way into the program: drop it")
    return parsed


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Separate our arguments from the program's, which argparse would try to understand."""
    for place, word in enumerate(arguments[1:] if "".join(arguments[:1]) in _USAGES else (), 1):
        starts_program = word in ("-", "--") or word[:2] in ("-m", "-c") or word[:1] != "-"
        if starts_program and arguments[place - 1] not in _WITH_VALUE:
            return arguments[:place], arguments[place:]
    return arguments, []
