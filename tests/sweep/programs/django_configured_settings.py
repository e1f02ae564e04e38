"""Settings configured in code and an active language drive template output."""
# needs: django

import datetime
from concurrent.futures import ProcessPoolExecutor

import django
from django.conf import settings
from django.template import Context, Template
from django.utils import translation


def render(amount):
    values = {"day": datetime.date(2021, 3, 4), "amount": amount}
    return Template("{{ day }}: {{ amount }}").render(Context(values))


def main():
    settings.configure(
        USE_THOUSAND_SEPARATOR=True,
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
    )
    django.setup()
    translation.activate("de")
    print(render(1234.5))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(render, 9876543.25).result())


if __name__ == "__main__":
    main()
