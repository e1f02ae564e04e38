import signal


class Flag:
    def __init__(self, held=None):
        self.is_set, self.held = False, held
        signal.signal(signal.SIGTERM, self.set)

    def set(self, *_):
        self.is_set = True


def exit_with(code):
    def handle(*_):
        raise SystemExit(code)

    signal.signal(signal.SIGTERM, handle)
