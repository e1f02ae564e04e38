"""The default parser, a namespace prefix and an XPath function are set."""
# needs: lxml

import multiprocessing

from lxml import etree


def summarize(text):
    root = etree.fromstring(text)
    etree.SubElement(root, "{urn:shop}checked")
    return root.xpath("shout(string(item))"), etree.tostring(root).decode()


def main():
    etree.set_default_parser(etree.XMLParser(remove_blank_text=True, remove_comments=True))
    etree.register_namespace("shop", "urn:shop")
    etree.FunctionNamespace(None)["shout"] = lambda context, text: text.upper()
    print(summarize("<cart> <item>tea</item> </cart>"))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(summarize, ("<cart> <!-- gift --> <item>jam</item> </cart>",)))


if __name__ == "__main__":
    main()
