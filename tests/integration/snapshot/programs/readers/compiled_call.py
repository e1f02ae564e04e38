import concurrent.futures
import multiprocessing
import traceback


class Source:
    def __init__(self):
        self.rows = (n for n in range(3))
        next(self.rows)

    def compare(self):
        return "text".startswith(
            self.rows,
        )

    def unrelated(self):
        return "text".startswith(None)


def adopt(given):
    global source
    source = given


def task(name):
    return getattr(source, name)()


def show(call):
    try:
        call()
    except TypeError as error:
        print("rows did not reach this worker" in "".join(traceback.format_exception(error)))


def main():
    worker = multiprocessing.Process(target=Source().compare)
    worker.start()
    worker.join()
    with multiprocessing.Pool(1, adopt, (Source(),)) as pool:
        show(lambda: pool.apply(task, ["compare"]))
        show(lambda: pool.apply(task, ["unrelated"]))
    with concurrent.futures.ProcessPoolExecutor(1, None, adopt, (Source(),)) as executor:
        show(executor.submit(task, "compare").result)


if __name__ == "__main__":
    main()
