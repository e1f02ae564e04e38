"""A workbook with a named style is filled further by a worker."""
# needs: openpyxl

from concurrent.futures import ProcessPoolExecutor

from openpyxl import Workbook
from openpyxl.styles import Font, NamedStyle

book = Workbook()
book.add_named_style(NamedStyle("money", font=Font(bold=True), number_format="0.00"))
book.active.append(["item", "price"])


def add_row(item, price):
    sheet = book.active
    sheet.append([item, price])
    cell = sheet.cell(sheet.max_row, 2)
    cell.style = "money"
    return cell.coordinate, cell.number_format, cell.font.b, list(sheet.values)


def main():
    print(add_row("tea", 2.5))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(add_row, "jam", 4).result())


if __name__ == "__main__":
    main()
