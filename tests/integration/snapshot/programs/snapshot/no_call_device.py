def _make():
    mode = None
    def set_mode(value):
        nonlocal mode
        mode = value
    return set_mode, lambda: mode
set_mode, get_mode = _make()
def _log(*_):
    with open("calls.txt", "a") as file:
        file.write("x")
def setup(): _log()
def settle(): _log()
def user_add(): _log()
def erase(): _log()
