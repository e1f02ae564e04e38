"""A worker reads the options of the running command from its context."""
# needs: click

import multiprocessing

import click


def greet(name):
    context = click.get_current_context()
    return f"{context.obj['greeting']}, {name}" + "!" * context.params["volume"]


@click.command()
@click.option("--volume", default=1)
@click.pass_context
def main(context, volume):
    context.ensure_object(dict)["greeting"] = "Howdy"
    click.echo(greet("parent"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(greet, ["worker"]))


if __name__ == "__main__":
    main(["--volume", "3"])
