def inner():
    mp.Process(target=kit.call, args=["wohs"]).start()
def show():
    print(evaluate(1))
mp.Process(target=inner).start()
