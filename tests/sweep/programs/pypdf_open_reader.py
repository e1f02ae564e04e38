"""A reader opened by the parent gives page details to a worker."""
# needs: pypdf

import io
import multiprocessing

from pypdf import PdfReader, PdfWriter

reader = None


def describe(index):
    page = reader.pages[index]
    return reader.metadata.title, float(page.mediabox.width), page.rotation


def main():
    global reader
    writer, data = PdfWriter(), io.BytesIO()
    writer.add_blank_page(200, 300)
    writer.add_blank_page(400, 300).rotate(90)
    writer.add_metadata({"/Title": "Plans"})
    writer.write(data)
    reader = PdfReader(data)
    print(describe(0))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(describe, (1,)))


if __name__ == "__main__":
    main()
