"""A registered role is available when a worker converts a document."""
# needs: docutils

from concurrent.futures import ProcessPoolExecutor

from docutils import nodes
from docutils.core import publish_parts
from docutils.parsers.rst import roles


def ticket_role(name, rawtext, text, lineno, inliner, options=None, content=None):
    return [nodes.reference(rawtext, "T" + text, refuri="/tickets/" + text)], []


def convert(source):
    return publish_parts(source, writer="html5")["fragment"].strip()


def main():
    roles.register_local_role("ticket", ticket_role)
    print(convert("See :ticket:`1`."))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(convert, "Fixed in :ticket:`22`, *finally*.").result())


if __name__ == "__main__":
    main()
