import pickle, spawnsafe
def work(source):
    t, passed = source.rows, []
    for use in __USES_SPLIT__:
        try:
            eval(use, globals(), {"t": t})
            passed.append(use)
        except spawnsafe.NotCarriedError:
            pass
    print(passed, "generator" in repr(t), t in {t}, isinstance(t, int), flush=True)
    start(lambda: next(source.rows))
start(work, Source())
