plugins, is_warm = [], False
def warm_up():
    global is_warm
    if not is_warm:
        is_warm = True
        import plugin
    return plugins
