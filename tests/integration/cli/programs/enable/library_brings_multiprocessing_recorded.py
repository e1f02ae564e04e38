import engine, multiprocessing, os
engine.state.tune()
with multiprocessing.Pool(1) as pool:
    print(pool.apply(lambda: (engine.state.level, engine.state.loads == [os.getpid() << 40])))
