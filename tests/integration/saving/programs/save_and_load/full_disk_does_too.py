import resource, spawnsafe
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
spawnsafe.save(bytes(100_000), "state")
