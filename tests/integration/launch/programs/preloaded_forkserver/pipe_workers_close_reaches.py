ours, theirs = mp.Pipe()
with mp.Pool(2, lambda *_: theirs.close(), (rows,)):
    theirs.close()
    print(ours.poll(60))
