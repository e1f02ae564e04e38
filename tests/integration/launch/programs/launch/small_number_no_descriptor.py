import tempfile
def save(text):
    number, path = tempfile.mkstemp()
    with os.fdopen(number, "w") as file:
        file.write(text)
SIZES = list(range(3, 20))
print(ask(lambda: SIZES and imported_in()) == ask(imported_in))
