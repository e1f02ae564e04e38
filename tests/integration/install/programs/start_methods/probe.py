import multiprocessing as mp, sys
state = ["imported"]

def mechanism():
    if __name__ == "__mp_main__":
        return "stock"
    if "spawnsafe._launch.worker" not in sys.modules:
        return "fork"
    return "forkserver" if "spawnsafe._launch.forkserver_main" in sys.modules else "fresh"

def main():
    class Local:
        pass
    state.append("changed")
    with mp.get_context(ASKED).Pool(1) as pool:
        print(pool.apply(mechanism), pool.apply(lambda: (state[-1], type(Local()) is Local)))
        print(type(pool.apply(lambda: Local())) is Local, "fork" in mp.get_all_start_methods())

if __name__ == "__main__":
    main()
