def later():
    return lambda: (evaluate(1), accelerate.log.level)
def computed():
    return lambda: globals()["ev" + "aluate"](1)
