import multiprocessing, os, sys
word = "set"
sys.addaudithook(lambda event, _: event == "os.fork" and sys.exit("it forked"))
with multiprocessing.Pool(1) as pool:
    print(pool.apply(lambda: hash(word)) == hash(word), *sys.argv[1:])
