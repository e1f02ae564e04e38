__ROWS__
if __name__ == "__main__":
    source, errors = Source(), []
def work(_):
    next(source.rows)
def keep_the_error():
    try:
        work(0)
    except Exception as error:
        errors.append(error)
with mp.Pool(2) as pool:
    __CALL__
