import spawnsafe
Row, context, explanation = spawnsafe.load("private-names.pickle")
print(Row(1), context.get_start_method(), explanation.obstacles[0].path)
