import multiprocessing as mp, pathlib
def work():
    global log
    log = open("log.txt", "w")
    log.write("kept")
process = mp.Process(target=work)
process.start()
process.join()
print(pathlib.Path("log.txt").read_text())
