import multiprocessing as mp, os, probe, spawnsafe
events = []
def put(value):
    events.append("restored")
    vars(probe)["_" + "handle"][0] = value + 1
spawnsafe.register_adapter("probe", probe.get_handle, put)
spawnsafe.register_adapter("never_imported", lambda: 1 / 0, print)
@spawnsafe.register_setup
def set_up():
    events.append(mp.current_process().name)
def work(depth):
    print(probe.get_handle(), events, flush=True)
    if depth:
        start(depth - 1)
def start(depth):
    process = mp.Process(target=work, args=(depth,), name=f"level {depth}")
    process.start()
    process.join()
start(1)
print(probe.get_handle(), events)
