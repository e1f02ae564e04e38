import multiprocessing as mp, signal, time
process = mp.Process(target=time.sleep, args=(100,))
process.start()
def stop(*_):
    process.terminate()
    process.join()
    print(process.exitcode)
signal.signal(signal.SIGALRM, stop)
signal.setitimer(signal.ITIMER_REAL, 0.2)
process.join()
print(process.exitcode)
