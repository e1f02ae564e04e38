if __name__ == "__main__":
    queue = context.Queue()
    context.Process(target=length, args=(chain(100_000), queue)).start()
    print(queue.get())
    odd = [collections.OrderedDict(a=1), collections.deque([2]), type(None), {3}, KeyError(4).args]
    with context.Pool(1) as pool:
        node, call, rest = pool.apply(echo, [(chain(20_000), lambda: 5, odd)])
    with ProcessPoolExecutor(1, context) as executor:
        queue.put(executor.submit(echo, node).result())
    print(length(queue.get()), call(), rest == odd)
