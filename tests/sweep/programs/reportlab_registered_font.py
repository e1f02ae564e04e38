"""A registered font and invariant mode give reproducible documents."""
# needs: reportlab

import io
import multiprocessing

from reportlab import rl_config
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas


def render(text):
    canvas = Canvas(io.BytesIO())
    canvas.setFont("Body", 12)
    canvas.drawString(72, 72, text)
    return round(canvas.stringWidth(text), 2), b"D:20000101" in canvas.getpdfdata()


rl_config.invariant = 1
pdfmetrics.registerFont(TTFont("Body", "Vera.ttf"))


def main():
    print(render("Cover"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(render, ["Invoice 12"]))


if __name__ == "__main__":
    main()
