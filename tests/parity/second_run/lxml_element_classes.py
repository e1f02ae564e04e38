"""Element classes registered by namespace give parsed orders their own methods."""
# needs: lxml

from multiprocessing import Pool

from lxml import etree

lookup = etree.ElementNamespaceClassLookup()
parser = etree.XMLParser()
parser.set_element_class_lookup(lookup)
shop = lookup.get_namespace("urn:shop")


@shop("line")
class Line(etree.ElementBase):
    @property
    def cost(self):
        return int(self.get("count")) * int(self.get("price"))


@shop("order")
class Order(etree.ElementBase):
    def total(self):
        return sum(line.cost for line in self)


def total(document):
    order = etree.fromstring(document, parser)
    return type(order).__name__, order.total()


if __name__ == "__main__":
    xml = '<order xmlns="urn:shop"><line count="2" price="7"/><line count="1" price="5"/></order>'
    with Pool(1) as pool:
        print(pool.apply(total, (xml,)))
