"""Runs main.py under stock spawn as far as its first start, and judges what that start is given.

It prints whether `explain` expects stock spawn and spawnsafe to be stopped, and whether each is.
"""
import gc, json, multiprocessing, os, types
from multiprocessing import context, process

import spawnsafe

def measure(given, results):
    """In a worker: is a placeholder reached from what it was given, and is there one at all?"""
    from spawnsafe._pickling.placeholder import is_placeholder

    gc.unfreeze()
    seen, pending, is_reached = set(), [given], False
    while pending:
        obj = pending.pop()
        is_reached |= is_placeholder(obj)
        is_code = issubclass(type(obj), (type, types.ModuleType, types.FunctionType))
        if id(obj) not in seen and not is_code and not is_placeholder(obj):
            seen.add(id(obj))
            pending += gc.get_referents(obj)
    results.send([is_reached, any(map(is_placeholder, gc.get_objects()))])

def accept(given):
    pass

def judge(started):
    process.BaseProcess.start = stock_start
    file = open(os.environ["VERDICTS"], "w")
    skipped = ("_config", "_popen", "_parent_pid", "_parent_name")
    given = [value for name, value in vars(started).items() if name not in skipped]
    obstacles = spawnsafe.explain(given).obstacles
    verdicts = {
        "says pickle": [o.path for o in obstacles if o.stops_pickle],
        "says spawnsafe": [o.path for o in obstacles if o.stops_spawnsafe],
    }
    ours = spawnsafe.get_context("spawn")
    reader, writer = ours.Pipe(False)
    try:
        ours.Process(target=measure, args=(given, writer)).start()
        writer.close()
        verdicts["reached"], verdicts["anywhere"] = reader.recv()
    except spawnsafe.NotCarriedError:
        verdicts["reached"] = verdicts["anywhere"] = True
    stock = multiprocessing.get_context("spawn").Process(target=accept, args=(given,))
    try:
        stock.start()
        stock.join()
        verdicts["stock fails"] = stock.exitcode != 0
    except Exception:
        verdicts["stock fails"] = True
    json.dump(verdicts, file)
    file.close()
    os._exit(0)

stock_start = process.BaseProcess.start
context._default_context._default_context = context._concrete_contexts["spawn"]
if "VERDICTS_TAKEN" not in os.environ:
    os.environ["VERDICTS_TAKEN"] = "1"
    process.BaseProcess.start = judge
