import torch
def die_while_sending(_rows):
    threading.Timer(0.5, die).start()
    return bytes(10**7)
