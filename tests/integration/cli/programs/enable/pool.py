import multiprocessing, sys
sys.addaudithook(lambda event, _: event == "os.fork" and sys.exit("it forked"))
word = "set"
with multiprocessing.Pool(1) as pool:
    print(pool.apply(lambda: word))
