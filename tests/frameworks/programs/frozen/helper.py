import textwrap
SETTINGS = {}
def configure():
    SETTINGS["scale"] = 3
textwrap.TextWrapper.marks = {"a": [1]}
print("imported")
