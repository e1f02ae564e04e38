import os, traceback

options = {}
items = ["first"]
if not os.path.exists("imported"):
    items.append(__ITEM__)
    open("imported", "w").close()
