__STATE__
with spawnsafe.get_context().Pool(1) as pool:
    print(pool.apply(lambda: 1), mp.get_start_method(allow_none=True))
after = state()
strip = lambda tables: [{k: v for k, v in t.items() if k != "__slotnames__"} for t in tables]
print(strip(after[0]) == strip(before[0]), after[1:] == before[1:])
