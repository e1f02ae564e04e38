for number in range(6):
    look(numpy.full(500_000 + number, number))
print(0 < arenas() <= 2)
while arenas():
    time.sleep(0.1)
