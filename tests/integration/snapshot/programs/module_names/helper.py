import json, threading

class Item:
    pass

first = {"count": 0}
between = [Item() for _ in range(5000)]
second = {"count": 0}

def count(done):
    while not done.wait(0.001):
        first["count"] += 1
        second["count"] += 1

def encode_other(obj):
    return "other"

def configure():
    json._default_encoder.default = encode_other
    done = threading.Event()
    threading.Thread(target=count, args=(done,), daemon=True).start()
    return done

def work():
    return first["count"] - second["count"] in (0, 1), len(between), json.dumps(object())
