csv.register_dialect("pipes", delimiter="|")
textwrap.TextWrapper.limit = 3
_ = str.upper
