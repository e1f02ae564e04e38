VALUE = None


def read():
    return VALUE
