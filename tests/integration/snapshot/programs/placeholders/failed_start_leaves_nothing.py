__ROWS__
import psutil, spawnsafe
def count():
    me = psutil.Process()
    return me.num_fds() if hasattr(me, "num_fds") else 0, len(me.children())
def attempt():
    try:
        mp.Process(target=print, args=(bytes(100_000), Source().rows)).start()
    except spawnsafe.NotCarriedError:
        return count()
print(attempt() == attempt() != None, mp.active_children())
