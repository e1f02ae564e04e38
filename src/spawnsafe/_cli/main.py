"""Parses the `spawnsafe` command line, and imports only the subcommand that it calls."""

from __future__ import annotations

import sys

from .._launch import bootstrap
from .._version import __version__
from . import notes, target_python
from .run import run

TYPE_CHECKING = False  # Importing `typing` would slow every `spawnsafe run`.
if TYPE_CHECKING:
    import argparse

_PROGRAM = (
    "[--python PATH] [--start-method {spawn,forkserver}]"
    " (SCRIPT | COMMAND | -m MODULE | -c CODE) [ARGS ...]"
)
_USAGES = {
    "run": f"spawnsafe run [--verbose] [--verify] [--report] [--trace FILE] {_PROGRAM}",
    "check": "spawnsafe check [--format {text,json,github} | --diff] [--require-workers] "
    + _PROGRAM,
}
_OPTIONS_WITH_VALUE = ("--start-method", "--trace", "--format", "--python")
_USUAL_RUNS = [["run"], *(["run", "--start-method", name] for name in bootstrap.AVAILABLE_METHODS)]
_NO_PROGRAM: tuple[list[str], ...] = ([], ["-m"], ["-c"], ["--"])
_COMMANDS = {
    "run": "run a program as python would, with fork's results in its workers",
    "check": "run a program, and say what would go wrong under stock spawn",
    "enable": "switch spawnsafe on for every program in this environment",
    "disable": "undo enable",
    "status": "say what is on, with the versions that a bug report needs",
}
_RUN_FLAGS = {
    "--verbose": "say for each start what was carried, and how",
    "--verify": "compare each worker with its parent. The status is 1 if anything differs",
    "--report": "say at exit whether the workers have helped",
}


def main() -> int:
    """Run the command, and return its exit status."""
    ours, program = _split(sys.argv[1:])
    # The usual forms of `run` do without argparse, whose import takes as long as Python's start.
    words = [word for word in ours if word != "--report"]
    is_usual = words in _USUAL_RUNS and ours[0] == "run"
    if is_usual and program not in _NO_PROGRAM and not sys.flags.no_site:
        python, task = _begin("run", None, program), _report_task("--report" in ours, None)
        return run(python, words[2] if words[1:] else None, program, task)
    options = _parse(ours, program)
    python, method = _begin(options.command, options.python, program), options.start_method
    if options.command == "check":
        from .check import check

        form = "diff" if options.diff else options.format
        return check(form, python, method, program, needs_workers=options.require_workers)
    if options.verify:
        from .verify import verify

        return verify(python, method, program, options.task)
    if options.command == "run":
        return run(python, method, program, options.task)
    return _manage_environment(options.command, python, method)


def _begin(command: str, given_python: str | None, program: list[str]) -> str:
    """Print any notes on the program's arguments, and return the Python to use, or exit."""
    for note in notes.for_program(command, program) if program else ():
        print(f"spawnsafe {command}: {note}", file=sys.stderr)
    try:
        return target_python.choose(given_python)
    except ValueError as error:
        print(f"spawnsafe {command}: {error}.", file=sys.stderr)
        sys.exit(2)


def _report_task(report: bool, trace: str | None) -> str | None:
    """Return the line of `bootstrap.TASK_VARIABLE` for `--report` and `--trace`, if any."""
    if not report and trace is None:
        return None
    from .._report.session import ReportOptions

    return ReportOptions.checked(report, trace).as_task()


def _manage_environment(command: str, python: str, method: str | None) -> int:
    from .._diagnose import console
    from . import enable

    if python != sys.executable:
        return enable.repeat_in(python, [command, *(["--start-method", method] if method else [])])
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
    console.write(sys.stdout, console.plain(text), may_style=False)
    return 0


def _make_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    import argparse

    parser = argparse.ArgumentParser(
        prog="spawnsafe", description="Run programs written for fork, unmodified, without fork."
    )
    parser.add_argument("--version", action="version", version=f"spawnsafe {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {
        name: commands.add_parser(
            name, help=text, description=f"{text[0].upper()}{text[1:]}.", allow_abbrev=False
        )
        for name, text in _COMMANDS.items()
    }
    parser.set_defaults(start_method=None, report=False, trace=None, verbose=False, verify=False)
    for name, usage in _USAGES.items():
        parsers[name].usage = usage
        parsers[name].epilog = (
            "SCRIPT is a file, a folder or a zip, and COMMAND one such as pytest or torchrun."
            " All that follows is the program's."
        )
    for flag, text in _RUN_FLAGS.items():
        parsers["run"].add_argument(flag, action="store_true", help=text)
    parsers["run"].add_argument("--trace", metavar="FILE", help="write a timeline for Perfetto")
    forms = parsers["check"].add_mutually_exclusive_group()
    forms.add_argument(
        "--format",
        choices=("text", "json", "github"),
        default="text",
        help="how to write the findings. The status is 1 if there are any, 2 if unchecked",
    )
    forms.add_argument("--diff", action="store_true", help="print a patch for `git apply`")
    parsers["check"].add_argument(
        "--require-workers", action="store_true", help="exit with 2 if no worker was checked"
    )
    for each in parsers.values():
        each.add_argument(
            "--python",
            metavar="PATH",
            help="an interpreter or environment (default: the active one, or the project's .venv)",
        )
    for name in ("run", "check", "enable"):
        parsers[name].add_argument(
            "--start-method",
            metavar="{spawn,forkserver,fork}",
            help="start every worker this way (default: real fork on Linux, where that is safe)",
        )
    return parser, parsers


def _parse(ours: list[str], program: list[str]) -> argparse.Namespace:
    """Return the command and its options, or exit with the help or with what is wrong."""
    parser, parsers = _make_parsers()
    if ours and ours[0][:1] != "-" and ours[0] not in _COMMANDS:
        parser.error(notes.for_unknown_command(ours, list(_COMMANDS)))
    parsed = parser.parse_args(ours)
    refuse = parsers[parsed.command].error
    try:
        bootstrap.check_method(parsed.start_method)
        verbose = bootstrap.VERBOSE if parsed.verbose else None
        parsed.task = bootstrap.join_tasks(_report_task(parsed.report, parsed.trace), verbose)
    except ValueError as error:
        refuse(str(error))
    if parsed.start_method == "fork" and (parsed.verify or parsed.command == "check"):
        refuse("this examines workers that are not forked: drop --start-method fork")
    if parsed.command in _USAGES and program in _NO_PROGRAM:
        refuse("give a SCRIPT, a COMMAND, -m MODULE or -c CODE")
    if parsed.command in _USAGES and sys.flags.no_site:
        refuse("python's -S option leaves spawnsafe no way into the program: drop it")
    return parsed


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Separate our arguments from the program's, which argparse would try to understand."""
    takes_program = bool(arguments) and arguments[0] in _USAGES
    for index, word in enumerate(arguments[1:] if takes_program else (), 1):
        starts_program = word in ("-", "--") or word[:2] in ("-m", "-c") or word[:1] != "-"
        if starts_program and arguments[index - 1] not in _OPTIONS_WITH_VALUE:
            return arguments[:index], arguments[index:]
    return arguments, []
