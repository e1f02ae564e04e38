options = {"tolerance": 0.1}
rows = None
def begin():
    global rows
    rows = (n for n in range(3))
    next(rows)
