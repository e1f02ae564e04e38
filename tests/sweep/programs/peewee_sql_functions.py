"""A function and a collation registered on a database are used by a worker's query."""
# needs: peewee

from concurrent.futures import ProcessPoolExecutor

from peewee import CharField, Model, SqliteDatabase, fn

db = SqliteDatabase(":memory:")


class Release(Model):
    version = CharField()

    class Meta:
        database = db


def ordered(versions):
    with db:
        db.create_tables([Release])
        Release.insert_many([(v,) for v in versions], [Release.version]).execute()
        query = Release.select(Release.version, fn.series(Release.version))
        return list(query.order_by(Release.version.collate("numeric")).tuples())


def main():
    @db.func()
    def series(version):
        return version.split(".")[0] + ".x"

    @db.collation("numeric")
    def compare(left, right):
        a, b = ([int(part) for part in text.split(".")] for text in (left, right))
        return (a > b) - (a < b)

    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(ordered, ["1.10", "10.0", "1.9", "2.1"]).result())


if __name__ == "__main__":
    main()
