import multiprocessing
IS_WINDOWS, system = True, "darwin"

def by_platform():
    return multiprocessing.get_context("spawn" if IS_WINDOWS else "fork")

def by_system():
    if system == "darwin":
        return multiprocessing.get_context("spawn")
    return multiprocessing.get_context("fork")

def by_device(cuda=True):
    return multiprocessing.get_context("spawn" if cuda else "fork")
