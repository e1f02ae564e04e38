def look(read):
    try:
        return repr(read())
    except Exception as error:
        return type(error).__name__, "interactive shell" in str(error)
with context.Pool(1) as pool:
    for read in (lambda: In[1], lambda: Out[2], lambda: results[2], lambda: _2.x,
                 lambda: shell.user_ns, lambda: get_ipython()):
        print(pool.apply(look, (read,)))
    print(pool.apply(lambda: open(os.devnull).close() or "IPython" in sys.modules))
