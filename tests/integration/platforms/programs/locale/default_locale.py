import locale
import multiprocessing

locale.setlocale(locale.LC_ALL, "")
with multiprocessing.Pool(1) as pool:
    print(ascii(pool.apply(lambda: locale.setlocale(locale.LC_ALL))))
