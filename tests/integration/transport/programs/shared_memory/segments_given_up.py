for number in range(6):
    look(numpy.full(500_000 + number, number))
print(0 < payload_files() <= 2)
while payload_files():
    time.sleep(0.1)
