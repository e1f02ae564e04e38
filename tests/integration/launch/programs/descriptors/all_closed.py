import multiprocessing, os, pathlib
def run():
    process = multiprocessing.Process(target=int)
    process.start(); process.join()
    print(process.exitcode)
run(); run()
os.closerange(3, 256)
files = [open(f"{number}.txt", "w") for number in range(14)]
run()
for file in files:
    file.write("ours"); file.close()
print({path.read_text() for path in pathlib.Path().glob("*.txt")})
