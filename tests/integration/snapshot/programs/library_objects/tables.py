import pandas

frame = pandas.DataFrame({"a": [1, 2], "b": [1.5, 2.5]})
first = frame.loc[0, "a"]
