first = ask(imported_in)
os.kill(first, signal.SIGKILL)
print([ask(imported_in) != first for _ in range(2)])
