import signal
def one():
    time.sleep(0.2)
    with multiprocessing.Pool(1) as pool:
        return pool.apply(pid)
one(), one()
(ahead,) = waiting()
for _ in range(20):  # As it comes up, and as it waits.
    os.kill(ahead, signal.SIGINT)
    time.sleep(0.02)
print(one() == ahead)
(ahead,) = waiting()
os.kill(ahead, signal.SIGKILL)
print(one() != ahead, *waiting(), flush=True)
time.sleep(300)
