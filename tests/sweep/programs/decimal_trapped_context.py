"""The decimal context rounds down and refuses to mix in floats."""

import decimal
from decimal import Decimal
from multiprocessing import Pool

decimal.setcontext(
    decimal.Context(prec=7, rounding=decimal.ROUND_DOWN, traps=[decimal.FloatOperation])
)


def installment(amount):
    try:
        return str(Decimal(amount) / 3)
    except decimal.FloatOperation:
        return "floats are not money"


if __name__ == "__main__":
    with Pool(1) as pool:
        print(*pool.imap(installment, ["200", "19.99", 0.1]), sep="\n")
