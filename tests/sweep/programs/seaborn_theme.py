"""A theme sets the palette and font sizes of later plots."""
# needs: seaborn, matplotlib

from concurrent.futures import ProcessPoolExecutor

import seaborn as sns
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

sns.set_theme(context="talk", style="darkgrid", palette="colorblind")


def draw(values):
    axes = sns.lineplot(x=range(len(values)), y=values, ax=Figure().subplots())
    line = axes.lines[0]
    return to_hex(line.get_color()), line.get_linewidth(), to_hex(axes.get_facecolor())


def main():
    print(draw([1, 2]))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(draw, [4, 2, 5]).result())


if __name__ == "__main__":
    main()
