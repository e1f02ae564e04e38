def main():
    arrays = [numpy.zeros(size) for size in (500_000, 500_000, *[20_000] * 10)]
    arrays[1][0] = 1
    first, second = look(*arrays), look(*arrays)
    print(first == second, len({file for file, _ in first}))
    arrays[1][-1] = 7
    third = look(*arrays)
    print([at for at in range(len(arrays)) if third[at][0] != first[at][0]], third[1][1], payload_files())
main()
