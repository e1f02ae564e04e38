"""Large plain collections go past the pickler. A parity program checks what arrives."""

import marshal

from spawnsafe._transport import bulk


def gather(*roots, taken=()):
    return bulk.gather(roots, lambda _: False, lambda: set(map(id, taken)))


def records():
    return [{"path": f"file {number}", "sizes": [number]} for number in range(5000)]


def test_memo_entries_are_the_collection_and_the_parts_that_others_hold():
    rows = records()
    rows[1]["sizes"] = rows[2]["sizes"]
    held = [rows[7], rows[8]["sizes"], rows[9]["path"]]
    found = gather({"inner": rows})
    assert set(map(id, found.memo_entries)) == set(map(id, [rows, *held]))
    assert marshal.loads(found.contents)[0] == found.memo_entries


def test_collection_is_left_to_pickle_if_marshal_would_change_it():
    own, rows = [], records()
    for part in (bytearray(b"becomes bytes"), object(), own):
        assert gather([*records(), part], rows, taken=[own]).memo_entries == [rows]


def test_collection_is_left_to_pickle_if_most_of_it_is_held_elsewhere():
    rows = [[] for _ in range(5000)]
    elsewhere = [lambda row=row: row for row in rows]
    assert gather(rows) is None
    del elsewhere
    assert gather(rows) is not None
