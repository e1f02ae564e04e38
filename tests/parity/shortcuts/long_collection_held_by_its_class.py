"""A long tuple or defaultdict is loaded once, though its items' class leads back to it."""

import collections
import multiprocessing

COUNT = 300


def of_lists():
    class Row(list):
        pass

    rows = Row.by_number = collections.defaultdict(Row)
    for n in range(COUNT):
        rows[n].append(n)
    return rows


def of_shared_items():
    class Item:
        def __init__(self, number):
            self.number = number

    Item.all = tuple(map(Item, range(20))) * COUNT
    return Item.all


def show_lists(rows):
    print(rows[5], type(rows[5]).by_number is rows)


def show_items(items):
    print(items[25].number, items[0] is items[20], type(items[0]).all is items)


if __name__ == "__main__":
    for show, make in (show_lists, of_lists), (show_items, of_shared_items):
        worker = multiprocessing.Process(target=show, args=(make(),))
        worker.start()
        worker.join()
