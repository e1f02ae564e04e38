from .plugins.tax import RATES


def describe():
    return dict(RATES)
