class Empty:
    def __reduce__(self):
        return [].pop()
def produce(queue):
    for item in (1, make(), Empty(), 2):
        queue.put(item)
if __name__ == "__main__":
    for queue in (context.Queue(), context.JoinableQueue(2)):
        context.Process(target=produce, args=(queue,)).start()
        print(*(shown(queue.get) for _ in range(4)), sep="\n")
    queue = context.Queue()
    queue.put(make())
    print(shown(queue.get), queue.empty())
