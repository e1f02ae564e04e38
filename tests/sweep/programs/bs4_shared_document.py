"""A document parsed and cleaned by the parent is queried by selector."""
# needs: bs4

import multiprocessing

from bs4 import BeautifulSoup
from bs4.formatter import HTMLFormatter

HTML = "<ul><li class='a'>tea<script>x()</script></li><li class='b'>jam<br></li></ul>"
soup = BeautifulSoup(HTML, "html.parser")
formatter = HTMLFormatter(str.upper, void_element_close_prefix="")


def select(selector):
    return [tag.decode(formatter=formatter) for tag in soup.select(selector)]


def main():
    soup.script.decompose()
    soup.li["data-seen"] = "yes"
    print(select("li.b"))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(select, ["li"]))


if __name__ == "__main__":
    main()
