import itertools, spawnsafe
for n in itertools.count():
    spawnsafe.save([n, [bytes([n % 256]) * 100_000 for _ in range(20)], lambda: n], "state")
    print(flush=True)
