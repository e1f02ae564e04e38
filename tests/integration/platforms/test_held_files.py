"""On Windows a worker holds an inherited file only once it uses that file."""

from harness import programs_beside, windows_only

read_program = programs_beside(__file__)

pytestmark = windows_only


def test_parent_can_rotate_replace_and_delete_while_a_pool_lives(project):
    assert project.run(read_program("rotate_and_replace")).lines == [
        "['4']",
        "['parent', 'worker 2']",
        "['worker 3', 'parent again']",
    ]


def test_file_that_is_used_later_is_the_parents_or_an_error(project):
    assert project.run(read_program("used_later")).lines == [
        "shared position b'abc'",
        "closed by the parent b'abcde'",
        "opened again b'cde'",
        "NotCarriedError True",
        "appended b'123'",
    ]


def test_unused_map_does_not_keep_its_file(project):
    text = """
        import mmap, multiprocessing, os
        with open("table", "wb+") as file:
            table = mmap.mmap(file.fileno(), 10)
        with multiprocessing.Pool(1) as pool:
            pool.apply(abs, [1])
            table.close()
            os.remove("table")
        print(os.path.exists("table"))
    """
    assert project.run(text).lines == ["False"]


def test_processes_that_append_to_one_file_lose_no_line(project):
    assert project.run(read_program("append_together")).lines == []
    for name, form in {"run.log": "INFO:root:writer {} line {:04}", "rows": "{} {:04}"}.items():
        expected = [form.format(writer, line) for writer in range(5) for line in range(1500)]
        assert sorted((project.folder / name).read_text().splitlines()) == expected
