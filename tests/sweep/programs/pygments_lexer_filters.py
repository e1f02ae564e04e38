"""A shared lexer with filters highlights snippets."""
# needs: pygments

import multiprocessing

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

lexer = get_lexer_by_name("python")
formatter = HtmlFormatter(nowrap=True, classprefix="hl-")


def colorize(code):
    return highlight(code, lexer, formatter).strip()


def main():
    lexer.add_filter("keywordcase", case="upper")
    lexer.add_filter("codetagify", codetags=["LATER"])
    print(colorize("import os"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(colorize, ("if x: pass  # LATER tidy",)))


if __name__ == "__main__":
    main()
