"""A standalone model with a signal receiver is filtered through a registered transform."""
# needs: django

from multiprocessing import Pool

import django
from django.conf import settings
from django.db import connection, models
from django.db.models.functions import Length
from django.db.models.signals import pre_save
from django.dispatch import receiver
from django.utils.text import slugify

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
django.setup()
models.CharField.register_lookup(Length)


class Article(models.Model):
    title = models.CharField(max_length=80)
    slug = models.SlugField()

    class Meta:
        app_label = "news"


@receiver(pre_save, sender=Article)
def fill_slug(sender, instance, **kwargs):
    instance.slug += slugify(instance.title)


def short_slugs(titles):
    with connection.schema_editor() as editor:
        editor.create_model(Article)
    for title in titles:
        Article.objects.create(title=title)
    short = Article.objects.filter(title__length__lt=12).order_by("slug")
    return list(short.values_list("slug", flat=True))


if __name__ == "__main__":
    with Pool(1) as pool:
        print(pool.apply(short_slugs, (["Rain Again", "Bridge Reopens Today", "Cup Final"],)))
