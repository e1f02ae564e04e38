"""A callback stores global options that the workers of a command consult."""
# needs: typer

import multiprocessing

import typer

app = typer.Typer()
state = {"color": "white"}


@app.callback()
def options(color: str = "white"):
    state["color"] = color


def label(name):
    return repr(typer.style(name, fg=state["color"], bold=True))


@app.command()
def build(target: str):
    typer.echo(label("starting"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(label, (target,)))


if __name__ == "__main__":
    app(["--color", "green", "build", "docs"])
