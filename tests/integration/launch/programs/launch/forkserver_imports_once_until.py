first = ask(imported_in)
os.environ["OTHER"] = "1"
print(first == ask(imported_in) == ask(posix.getppid) != os.getpid())
with mp.Pool(1) as old:
    os.environ["OMP_NUM_THREADS"] = "7"
    print(ask(imported_in) != first, old.apply(imported_in) == first)
