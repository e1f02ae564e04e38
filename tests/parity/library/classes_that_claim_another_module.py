"""A library's class stays the library's own, though the module that it names is not imported."""

# needs: numpy
import multiprocessing

import numpy

RECORDS = numpy.recarray


def work():
    import numpy.rec

    made = numpy.rec.array([(1, 2)])
    print(isinstance(made, RECORDS), numpy.recarray in numpy.ndarray.__subclasses__())
    print(sum(cls.__name__ == "recarray" for cls in numpy.ndarray.__subclasses__()))


if __name__ == "__main__":
    process = multiprocessing.Process(target=work)
    process.start()
    process.join()
