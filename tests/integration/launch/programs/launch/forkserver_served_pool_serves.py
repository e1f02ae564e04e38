def outer():
    kit.raise_level()
    print(ask(lambda: kit.level), flush=True)
print(ask(lambda: kit.level), flush=True)
mp.Process(target=outer).start()
