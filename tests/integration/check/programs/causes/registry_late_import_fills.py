import multiprocessing, core
if __name__ == "__main__":
    import plugin
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(__TASK__))
