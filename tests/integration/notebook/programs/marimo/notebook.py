import marimo

app = marimo.App()


@app.cell
def _():
    __INSTALL__
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    offset = 10
    return ProcessPoolExecutor, multiprocessing, offset


@app.cell
def _(offset):
    _factor = 2

    class Square:
        def __init__(self, n):
            self.area = n * n + offset

    def square(n):
        print("worker", "prints", n, flush=True)
        return Square(n * _factor)

    return Square, square


@app.cell
def _(ProcessPoolExecutor, Square, multiprocessing, square):
    with ProcessPoolExecutor(1) as executor:
        squares = list(executor.map(square, range(3)))
    with multiprocessing.Pool(1) as pool:
        squares += pool.map(lambda n: square(n + 3), [0])
    print("areas", [each.area for each in squares if type(each) is Square])
    return


if __name__ == "__main__":
    app.run()
