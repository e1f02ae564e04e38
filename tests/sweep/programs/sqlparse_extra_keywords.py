"""Keywords added to the default lexer are capitalized by a worker."""
# needs: sqlparse

from multiprocessing import Process

import sqlparse
from sqlparse import tokens
from sqlparse.lexer import Lexer


def tidy(statement):
    print(sqlparse.format(statement, keyword_case="upper"))


def main():
    lexer = Lexer.get_default_instance()
    lexer.add_keywords({"PREWHERE": tokens.Keyword, "ASOF": tokens.Keyword})
    worker = Process(target=tidy, args=("select px from ticks asof join bids prewhere px > 0",))
    worker.start()
    worker.join()


if __name__ == "__main__":
    main()
