"""A shared converter has a custom inline pattern and heading offset."""
# needs: markdown

import multiprocessing

import markdown
from markdown.inlinepatterns import SimpleTagInlineProcessor

md = markdown.Markdown(extensions=["toc", "smarty"], extension_configs={"toc": {"baselevel": 3}})
md.inlinePatterns.register(SimpleTagInlineProcessor(r"()~~(.*?)~~", "del"), "del", 175)


def convert(text):
    return md.reset().convert(text)


def main():
    print(convert("# Index\n\nIt's ~~old~~ new"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(convert, ["# Post\n\nWait... ~~no~~ yes"]))


if __name__ == "__main__":
    main()
