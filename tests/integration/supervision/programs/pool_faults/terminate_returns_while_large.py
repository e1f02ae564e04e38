for _ in range(3):
    with context.Pool(2) as pool:
        next(pool.imap_unordered(bytes, (bytes(3_000_000) for _ in range(1000))))
print("ended")
