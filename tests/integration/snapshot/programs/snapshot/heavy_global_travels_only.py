small = [1]
unused, called, quoted, top_level, in_main = ([n] * 100_000 for n in range(5))
def task():
    return len(called), "a > @quoted"
def main():
    print(len(in_main))
    arrived(input())
len(top_level)
main()
