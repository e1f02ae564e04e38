__ROWS__
def fail():
    raise OSError("no device")
class Device(Source):
    __HOOK__
def work(things):
    print(things["fine"], flush=True)
    things["device"].rows
start(work, {"device": Device(), "fine": "loaded"})
