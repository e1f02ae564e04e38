import importlib

PARENT = os.getpid()
is_importing, has_forked = threading.Event(), threading.Event()


def stop_in_import(event, arguments):
    if event == "exec" and arguments[0].co_filename.endswith("__FILE__") and os.getpid() == PARENT:
        is_importing.set()
        has_forked.wait()


def look_up():
    return getattr(importlib.import_module("__MODULE__"), "__NAME__").__name__


def outcome_of_fork(function):
    sys.addaudithook(stop_in_import)
    threading.Thread(target=look_up).start()
    assert is_importing.wait(60)
    with context.Pool(1) as pool:
        has_forked.set()
        return pool.apply_async(function).get(60)
