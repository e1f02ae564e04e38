import multiprocessing as mp, os, sys, time
def code(target, *args):
    process = mp.Process(target=target, args=args)
    process.start()
    if target is time.sleep:
        process.join(0.05)
        print(process.is_alive(), end=" ")
        process.terminate()
    process.join()
    code = process.exitcode
    process.close()
    return code
print(code(sys.exit), code(sys.exit, 4), code(os._exit, 9), code(time.sleep, 100))
