def slow(_):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # As if it were in C.
    print(f"busy {os.getpid()}", flush=True)
    time.sleep(600)
