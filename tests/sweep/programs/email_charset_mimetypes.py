"""A charset rule and an added media type decide how a worker builds mail parts."""

import mimetypes
from concurrent.futures import ProcessPoolExecutor
from email import charset
from email.mime.text import MIMEText


def attach(filename, text):
    media_type = mimetypes.guess_type(filename)[0] or "text/plain"
    return MIMEText(text, media_type.split("/")[1], "utf-8").as_string()


def main():
    charset.add_charset("utf-8", charset.QP, charset.QP, "utf-8")
    mimetypes.add_type("text/x-recipe", ".recipe")
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(attach, "dessert.recipe", "Crème brûlée").result())


if __name__ == "__main__":
    main()
