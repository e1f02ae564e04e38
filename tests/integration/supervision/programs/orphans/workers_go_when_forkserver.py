import os, psutil, sys, time
def work(go):
    go.wait()
    print(os.getppid() == parent, flush=True)
    sys.exit(5)
parent, go = os.getpid(), context.Event()
processes = [context.Process(target=work, args=(each,)) for each in (go, context.Event())]
for process in processes:
    process.start()
with context.Pool(1) as pool:
    worker = pool.apply(os.getpid)
    psutil.Process(worker).parent().kill()
    time.sleep(0.3)
    go.set()
    processes[1].terminate()
    print([process.join() or process.exitcode for process in processes])
    print(pool.apply(os.getpid) == worker)
with context.Pool(1) as pool:
    print(pool.apply(abs, [-1]))
