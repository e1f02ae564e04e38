import faulthandler, gc, tracemalloc
from torch.utils.data import DataLoader
def switch_on(_):
    before = faulthandler.is_enabled(), tracemalloc.is_tracing(), gc.get_debug()
    faulthandler.enable(); tracemalloc.start(); gc.set_debug(gc.DEBUG_UNCOLLECTABLE)
    return str(before)
for epoch in range(2):
    print(*DataLoader([0], num_workers=1, collate_fn=switch_on))
