class Slow:
    def find_spec(self, name, *_):
        if name.endswith("builtin_types") and threading.current_thread().daemon:
            touch("importing")
            time.sleep(0.5)
