"""A URL map with a custom converter matches paths from a log."""
# needs: werkzeug

from concurrent.futures import ProcessPoolExecutor

from werkzeug.routing import BaseConverter, Map, Rule


class ListConverter(BaseConverter):
    def to_python(self, value):
        return value.split("+")


url_map = Map(
    [Rule("/tags/<list:tags>", endpoint="tags"), Rule("/post/<int:id>", endpoint="post")],
    converters={"list": ListConverter},
)
urls = url_map.bind("blog.invalid")


def classify(path):
    return urls.match(path)


def main():
    print(classify("/post/12"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(classify, "/tags/python+unix").result())


if __name__ == "__main__":
    main()
