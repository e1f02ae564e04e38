"""click's current context, with its object and parameters, is there in workers."""
# needs: click

import multiprocessing

import click


@click.group()
@click.option("--scale", default=1)
@click.pass_context
def tool(context, scale):
    context.obj = {"scale": lambda n: n * scale}


def work(n):
    context = click.get_current_context()
    click.echo(f"worker of {context.info_name}")
    return context.obj["scale"](n) + context.params["offset"]


@tool.command()
@click.argument("offset", type=int)
def count(offset):
    with multiprocessing.Pool(1) as pool:
        print(pool.map(work, range(2)))


if __name__ == "__main__":
    tool(["--scale", "10", "count", "5"])
