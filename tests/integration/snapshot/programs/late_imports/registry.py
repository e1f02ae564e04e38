is_set_up = False
names = []


def set_up():
    global is_set_up
    if not is_set_up:
        is_set_up = True
        names.append("set up")
