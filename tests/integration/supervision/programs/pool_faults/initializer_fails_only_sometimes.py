def second_time():
    if not os.path.exists("tried"):
        touch("tried")
        raise OSError("busy")
def only_one():
    os.mkdir("taken")
