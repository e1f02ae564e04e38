"""A template compiled in the parent uses inheritance and a custom filter."""
# needs: jinja2

from concurrent.futures import ProcessPoolExecutor

from jinja2 import DictLoader, Environment

SOURCES = {
    "base": "{{ site }} / {% block body %}{% endblock %}",
    "page": "{% extends 'base' %}{% block body %}{{ title|shout }}{% endblock %}",
}
template = None


def render(title):
    return template.render(title=title)


def main():
    global template
    env = Environment(loader=DictLoader(SOURCES), autoescape=True)
    env.filters["shout"] = lambda text: text.upper() + "!"
    env.globals["site"] = "Notes"
    template = env.get_template("page")
    print(render("home"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(render, "fish & chips").result())


if __name__ == "__main__":
    main()
