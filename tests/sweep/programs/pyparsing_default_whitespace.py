"""Changed default whitespace makes new grammars aware of lines."""
# needs: pyparsing

import multiprocessing

import pyparsing as pp


def parse(text):
    line = pp.Group(pp.Word(pp.alphas)[1, ...] + ";" + pp.LineEnd().suppress())
    return line[1, ...].parse_string(text).as_list()


def main():
    pp.ParserElement.set_default_whitespace_chars(" \t")
    pp.ParserElement.inline_literals_using(pp.Suppress)
    pp.ParserElement.enable_packrat()
    print(parse("go north;\n"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(parse, ("take lamp;\nopen the door;\n",)))


if __name__ == "__main__":
    main()
