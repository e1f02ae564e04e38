"""Constraints added to a global solver lay out two panes in a worker."""
# needs: kiwisolver

import multiprocessing as mp

from kiwisolver import Solver, Variable

solver = Solver()
window, sidebar, content = Variable("window"), Variable("sidebar"), Variable("content")


def layout(width):
    solver.suggestValue(window, width)
    solver.updateVariables()
    return round(sidebar.value()), round(content.value())


def main():
    solver.addConstraint(sidebar + content == window)
    solver.addConstraint(sidebar >= 180)
    solver.addConstraint((sidebar == window / 4) | "weak")
    solver.addEditVariable(window, "strong")
    with mp.Pool(1) as pool:
        print(pool.map(layout, [600, 1200]))


if __name__ == "__main__":
    main()
