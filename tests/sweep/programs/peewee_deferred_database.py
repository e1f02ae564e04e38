"""A database whose file is chosen at run time is queried by a worker."""
# needs: peewee

from concurrent.futures import ProcessPoolExecutor

import peewee

db = peewee.SqliteDatabase(None)


class Note(peewee.Model):
    text = peewee.TextField()

    class Meta:
        database = db


def search(word):
    with db:
        return [note.text for note in Note.select().where(Note.text.contains(word))]


def main():
    db.init("notes.db", pragmas={"foreign_keys": 1})
    with db:
        db.create_tables([Note])
        Note.insert_many([("buy milk",), ("call Bo",)], [Note.text]).execute()
    print(search("call"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(search, "milk").result())


if __name__ == "__main__":
    main()
