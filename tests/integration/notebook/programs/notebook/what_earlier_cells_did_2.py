read = lambda: (string.digits, csv.get_dialect("pipes").delimiter, _("a"),
                textwrap.TextWrapper.limit)
with context.Pool(1) as pool:
    print(*pool.apply(read))
