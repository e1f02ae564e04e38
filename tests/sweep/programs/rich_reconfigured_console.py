"""The global console keeps its width and theme in a child process."""
# needs: rich

import multiprocessing

import rich
from rich.panel import Panel
from rich.theme import Theme


def report(text):
    rich.print(Panel(f"[notice]{text}[/notice]", title="status"))


def main():
    rich.reconfigure(
        width=32,
        force_terminal=True,
        color_system="standard",
        no_color=False,
        theme=Theme({"notice": "bold magenta"}),
    )
    report("loading the input")
    process = multiprocessing.Process(
        target=report, args=("a longer message that has to be wrapped",)
    )
    process.start()
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    main()
