"""Backtesting.py optimises in a pool only where that forks, with a strategy from a function."""
# needs: backtesting
# warns: backtesting.test.GOOG

import multiprocessing

import backtesting
from backtesting.lib import crossover
from backtesting.test import GOOG, SMA


def main():
    class Cross(backtesting.Strategy):
        fast, slow = 5, 20

        def init(self):
            self.lines = [self.I(SMA, self.data.Close, n) for n in (self.fast, self.slow)]
            self.first, self.second = self.lines

        def next(self):
            if crossover(self.first, self.second):
                self.buy()
            elif crossover(self.second, self.first):
                self.position.close()

    globals()["Cross"], Cross.__qualname__ = Cross, "Cross"
    backtesting.Pool = multiprocessing.Pool
    test = backtesting.Backtest(GOOG[:300], Cross, finalize_trades=True)
    best = test.optimize(fast=[5, 10], slow=[20, 40], maximize="Return [%]")
    print(best._strategy, f"{best['Return [%]']:.2f}")


if __name__ == "__main__":
    main()
