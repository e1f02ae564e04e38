if __name__ == "__main__":
    with context.Pool(1) as pool:
        print(shown(pool.apply, len, [make()]), shown(pool.map, len, [make()]), sep="\n")
        print(shown(pool.apply, make))
    with ProcessPoolExecutor(1, context) as executor:
        print(shown(executor.submit(dict, rows=make()).result))
        print(shown(executor.submit(make).result))
    print(shown(context.Pipe()[1].send, make()))
