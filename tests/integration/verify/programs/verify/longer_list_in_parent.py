import os

options = {}
items = ["first"]
if not os.path.exists("imported"):
    items.append("second")
    open("imported", "w").close()
