sys.setrecursionlimit(10**7)
head = chain(100_000)
with context.Pool(1) as pool:
    print(pool.apply(lambda: (length(head), sys.getrecursionlimit())), sys.getrecursionlimit())
