__STATE__
print(state() == before)
for method in (None, "spawn"):
    spawnsafe.install(method)
    once = state()
    spawnsafe.install(method)
    spawnsafe.install()
    print(once != before, state() == once)
spawnsafe.uninstall()
spawnsafe.uninstall()
print(state() == before)
