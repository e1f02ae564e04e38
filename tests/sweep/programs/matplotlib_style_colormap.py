"""A style and a registered colormap are used for a figure in a worker."""
# needs: matplotlib

import multiprocessing

import matplotlib
import matplotlib.pyplot as plt
from matplotlib.colors import ListedColormap


def draw(values):
    figure, axes = plt.subplots()
    (line,) = axes.plot(values)
    image = axes.imshow([values])
    figure.canvas.draw()
    return line.get_color(), image.get_cmap().name, figure.canvas.get_width_height()


def main():
    matplotlib.use("Agg")
    plt.style.use("ggplot")
    matplotlib.colormaps.register(ListedColormap(["navy", "gold"], name="brand"))
    plt.rcParams.update({"image.cmap": "brand", "figure.figsize": (3, 2)})
    print(draw([1, 2]))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(draw, ([3, 1, 2],)))


if __name__ == "__main__":
    main()
