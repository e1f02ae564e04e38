def reason_for(name):
    return None
